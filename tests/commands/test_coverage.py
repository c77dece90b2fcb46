"""`compare` knows which changed packages ran in each case of a check."""

from support import toy

CHECK = toy.CHECK.replace(
    "        from lib import VALUE\n",
    "        from lib import VALUE\n"
    "        import kernels\n"
    "        if self.name == 'b':\n"
    "            kernels.scale(1)\n",
)


def test_only_a_case_that_calls_a_package_exercises_it(tool, index):
    index.series("lib", [1])
    index.add("torch", "1.0")
    for version in ("1.0", "1.1"):
        index.add("kernels", version, "def scale(x):\n    return x", requires=["torch"])
        tool.write(f"{version}.txt", f"lib==1.0\nkernels=={version}")
    toy.install(tool, CHECK)

    used = tool("compare", "1.0.txt", "1.1.txt", "-k", "toy")
    new = next(probe for probe in used.report["probes"] if probe["name"] == "1.1.txt")
    assert [result["ran"] for result in new["results"]] == [{"kernels": False}, {"kernels": True}]
    assert (used.code, used.report["coverage"][0]["exercised"]) == (0, True)

    imported = tool("compare", "1.0.txt", "1.1.txt", "-k", "toy[a]")
    assert (imported.code, imported.report["coverage"][0]["exercised"]) == (3, False)

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="doubler",
    version="1.0",
    ext_modules=[CppExtension("doubler", ["doubler.cpp"], extra_compile_args=["-O0", "-g0"])],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)

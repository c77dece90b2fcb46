document.querySelector("input")?.addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const row of document.querySelectorAll("[data-case]")) {
    row.hidden = !words.every((word) => row.dataset.case.toLowerCase().includes(word));
  }
  document.querySelector("#others")?.toggleAttribute("open", event.target.value !== "");
});

document.querySelector("#grid")?.addEventListener("click", (event) => {
  if (event.target.hash) document.querySelector(event.target.hash).parentElement.open = true;
});

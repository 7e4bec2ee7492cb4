// One part of the report is in view at a time, and the address says which.
(() => {
  const all = selector => [...document.querySelectorAll(selector)];
  const parts = all(".part"), links = all("nav > a"), contents = document.createElement("div");
  all(".part:not(.card) > h3").forEach((heading, number) => heading.id = `heading-${number}`);

  function reveal(part) {
    for (const other of parts) other.hidden = other === part ? false : "until-found";
    const name = part.dataset.under ?? part.querySelector("h1, h2").id;
    for (const link of links) link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
    const headings = part === parts[0] ? [] : [...part.querySelectorAll(":scope > h3[id]")];
    contents.replaceChildren(...headings.map(({ id, textContent }) => Object.assign(document.createElement("a"), { href: `#${id}`, textContent })));
    links.find(link => link.ariaCurrent).after(contents);
  }

  function follow() {
    const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
    reveal(target?.closest(".part") ?? parts[0]);
    target?.matches("h3") ? target.scrollIntoView() : scrollTo(0, 0);
  }

  addEventListener("hashchange", follow);
  // The browser's own search can reach the other parts too.
  for (const part of parts) part.addEventListener("beforematch", () => reveal(part));
  follow();

  for (const copy of all("[data-copy]")) {
    const original = document.getElementById(copy.dataset.copy);
    copy.src = original.src;
    Object.assign(copy.dataset, original.dataset);
  }

  // A browser opens a file beside the page, but saves one that is inside it.
  for (const link of all("a[href$='.svg']")) {
    const name = link.getAttribute("href").slice("figures/".length), shown = document.getElementById(`figure-${name.slice(0, -4)}`);
    if (!shown) continue;
    link.onclick = () => Object.assign(link, { href: shown.src, download: name, target: "" });
    link.href = "#";
    delete link.dataset.beside;
  }

  // Every study has this figure, so without it the page was sent alone.
  Object.assign(new Image(), {
    src: "figures/flow.svg",
    onerror() {
      document.getElementById("alone").hidden = false;
      for (const link of all("a[data-beside]")) {
        link.replaceWith(Object.assign(document.createElement("s"), { innerHTML: link.innerHTML, title: "In the results folder, which did not come with this page" }));
      }
    },
  });

  // The browser's own command prints every part.
  let folded = [];
  document.getElementById("print").onclick = () => { document.body.classList.add("one-part"); print(); };
  addEventListener("beforeprint", () => {
    folded = all("details:not([open])");
    for (const each of folded) each.open = true;
  });
  addEventListener("afterprint", () => {
    for (const each of folded) each.open = false;
    document.body.classList.remove("one-part");
  });
})();

// Shows the label of a [data-tip] element that is pointed at or has the focus.

const gap = 8;

/** @param {HTMLElement} tip */
export function watchTips(tip) {
  const show = (/** @type {EventTarget | null} */ target) => {
    const owner = target instanceof Element && target.closest("[data-tip]");
    tip.hidden = !owner;
    if (!owner) return;
    tip.textContent = owner.getAttribute("aria-label");
    const box = owner.getBoundingClientRect();
    const left = Math.min(box.left + (box.width - tip.offsetWidth) / 2, document.documentElement.clientWidth - tip.offsetWidth - gap);
    const above = box.top - tip.offsetHeight - gap;
    tip.style.translate = `${Math.max(left, gap) + scrollX}px ${(above > 0 ? above : box.bottom + gap) + scrollY}px`;
  };
  document.addEventListener("pointerover", (event) => show(event.target));
  document.addEventListener("focusin", (event) => show(event.target));
  document.addEventListener("keydown", (event) => event.key === "Escape" && show(null));
  addEventListener("hashchange", () => show(null));
}

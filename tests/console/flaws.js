// What is wrong with the page as it is drawn: it scrolls sideways, or a text is too faint.
() => {
  const LEAST_CONTRAST = 4.5; // WCAG AA.
  const flaws = new Set();
  const name = (element) => [element.localName, ...element.classList].join(".");
  for (const animation of document.getAnimations()) if (animation instanceof CSSTransition) animation.finish();
  for (const element of document.querySelectorAll("html, body, main, main > *, .panel, .scrolled, .thread")) {
    if (element.scrollWidth > element.clientWidth + 1) flaws.add(`${name(element)} overflows sideways`);
  }

  // A canvas reads every way to write a colour, and lays one over another.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const linear = (byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : ["white"]);
  for (const element of document.body.querySelectorAll("*")) {
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!hasText || !element.checkVisibility() || element.closest(":disabled")) continue;
    const style = getComputedStyle(element);
    const layers = behind(element);
    const [paper, ink] = [luminance(layers), luminance([...layers, element instanceof SVGElement ? style.fill : style.color])];
    const contrast = Math.max(paper / ink, ink / paper);
    if (contrast < LEAST_CONTRAST) flaws.add(`${name(element)} has a contrast of ${contrast.toFixed(1)}`);
  }
  return [...flaws];
}

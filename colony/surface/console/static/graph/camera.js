// Pan and zoom: `x` and `y` are where the graph's origin is in the window, `k` is the scale.

const SCALE = { least: 0.04, most: 2.5, fitted: 1.15, near: 0.85, detailed: 0.45 };
const MARGIN = { side: 32, top: 64, bottom: 56 };
const NARROW = 500;

export class Camera {
  x = 0;
  y = 0;
  k = 1;
  /** Until the user pans or zooms, the whole graph is kept in view. */
  steered = false;

  constructor(canvas, world) {
    Object.assign(this, { canvas, world });
  }

  moveTo({ x, y, k = this.k }) {
    Object.assign(this, { x, y, k });
    this.world.setAttribute("transform", `translate(${x} ${y}) scale(${k})`);
    this.canvas.classList.toggle("small", k < SCALE.near);
    this.canvas.classList.toggle("far", k < SCALE.detailed);
    this.canvas.style.backgroundPosition = `${x}px ${y}px`;
    const grid = 22 * k * (k < 0.8 ? 2 : 1);
    this.canvas.style.backgroundSize = `${grid}px ${grid}px`;
  }

  pan(dx, dy) {
    this.steered = true;
    this.moveTo({ x: this.x + dx, y: this.y + dy });
  }

  /** About a point of the window, or else the middle. */
  zoom(factor, clientX, clientY) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const [px, py] = clientX === undefined ? [width / 2, height / 2] : [clientX - left, clientY - top];
    const k = Math.min(SCALE.most, Math.max(SCALE.least, this.k * factor));
    this.steered = true;
    this.moveTo({ x: px - ((px - this.x) * k) / this.k, y: py - ((py - this.y) * k) / this.k, k });
  }

  /** The pose that shows `box` whole. */
  framing(box, most = SCALE.fitted) {
    const side = this.canvas.clientWidth < NARROW ? 0 : MARGIN.side;
    const width = this.canvas.clientWidth - 2 * side;
    const height = this.canvas.clientHeight - MARGIN.top - MARGIN.bottom;
    const k = Math.max(SCALE.least, Math.min(most, width / box.w, height / box.h));
    return {
      x: side + width / 2 - (box.x + box.w / 2) * k,
      y: MARGIN.top + height / 2 - (box.y + box.h / 2) * k,
      k,
    };
  }

  /** Whether all of `box` is in view, and large enough to read. */
  shows({ x, y, w, h }) {
    const [left, top] = [this.x + x * this.k, this.y + y * this.k];
    const inside = left + w * this.k <= this.canvas.clientWidth && top + h * this.k <= this.canvas.clientHeight;
    return inside && left >= 0 && top >= 0 && this.k >= SCALE.detailed;
  }
}

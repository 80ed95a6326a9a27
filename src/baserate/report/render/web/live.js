// Fetches the page again and again. If that fails, it says how old the figures are.
(() => {
  const PAUSE_MS = 5000;
  const status = document.querySelector("[data-status]");
  let shown = new Date();
  let latest = null;

  function tell(isStale) {
    const time = shown.toLocaleTimeString();
    status.textContent = isStale ? `Not live: these figures are from ${time}` : `Live, as of ${time}`;
    status.classList.toggle("stale", isStale);
  }

  function replaceWith(text) {
    const main = document.querySelector("main");
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    // Sliders that the reader has moved stay put until they are reset.
    const kept = main.querySelector(".explorer.moved");
    const focused = kept?.contains(document.activeElement) ? document.activeElement : null;
    if (kept) fresh.querySelector(".explorer")?.replaceWith(kept);
    main.replaceWith(fresh);
    focused?.focus({ preventScroll: true });
    document.dispatchEvent(new Event("baserate-refreshed"));
    latest = kept ? null : text;
  }

  async function refresh() {
    const began = performance.now();
    if (!document.hidden) {
      try {
        // Not location.href: fetch refuses an address with a password in it.
        const address = location.origin + location.pathname + location.search;
        const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(60000) });
        if (!response.ok) throw new Error(response.statusText);
        const text = await response.text();
        if (document.querySelector("main input:active") === null) {
          if (text !== latest) replaceWith(text);
          shown = new Date();
        }
        tell(false);
      } catch {
        tell(true);
      }
    }
    // A slow report is asked for less often, so that readers never crowd out writers.
    setTimeout(refresh, Math.max(PAUSE_MS, 4 * (performance.now() - began)));
  }

  tell(false);
  setTimeout(refresh, PAUSE_MS);
})();

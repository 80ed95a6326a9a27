// The sliders of explorer.html. Each threshold's rates and limits come from explorer.py; here they are
// only reweighted to a prevalence, and worded as it words them. The data is:
//   volume, level  The rows screened, and the words for the intervals' confidence.
//   models         For each: its name, and these.
//     rates, rate    The prevalence slider's stops, as [prevalence, words, remark]; and its first index.
//     stops, start   The threshold slider's, as [rule, recall, fpr, limits of recall / fpr]; and its first.
//     stated         The report's own figures at that first threshold, in words, by index of `rates`.
(() => {
  // Python rounds an exact half to even, and toFixed rounds it up.
  function fixed(value, decimals) {
    const long = value.toFixed(Math.min(decimals + 40, 100));
    const cut = long.indexOf(".") + 1 + decimals;
    const kept = long.slice(0, cut).replace(/\.$/, "");
    return /^50*$/.test(long.slice(cut)) && kept.at(-1) % 2 === 0 ? kept : value.toFixed(decimals);
  }
  const trimmed = (text) => (text.includes(".") ? text.replace(/\.?0*$/, "") : text);
  const power = (value) => Math.floor(Math.log10(value));

  function percent(share) {
    const points = 100 * share;
    if (points <= 1e-10 || points >= 100 - 1e-10) return fixed(points, 0) + "%";
    const decimals = Math.max(1 - power(points), points > 99 ? -power(100 - points) : 0, 0);
    return trimmed(fixed(points, decimals)) + "%";
  }

  function amount(value) {
    if (value < 10 && !Number.isInteger(value)) return trimmed(fixed(value, Math.min(1 - power(value), 50)));
    return fixed(value, 0).replace(/\B(?=(\d{3})+$)/g, ",");
  }

  // Bayes' rule: precision at a prevalence, from the likelihood ratio. JSON spells out an infinite one.
  const chanceAfter = (rate, ratio) => (ratio === "Infinity" ? 1 : (rate * ratio) / (rate * ratio + 1 - rate));

  // The place of the value that is nearest.
  function nearest(values, wanted) {
    const gaps = values.map((value) => Math.abs(value - wanted));
    return Math.max(gaps.indexOf(Math.min(...gaps.filter((gap) => !Number.isNaN(gap)))), 0);
  }

  function reweighted({ volume, level }, rate, [, recall, fpr, ratios]) {
    const [real, falseAlarms] = [recall * rate, fpr * (1 - rate)];
    const precision = real / (real + falseAlarms);
    const limits = ratios?.map((end) => chanceAfter(rate, end));
    const texts = { recall: percent(recall), real: amount(real * volume), missed: amount((1 - recall) * rate * volume) };
    if (fpr === 0) {
      const least = limits && `at least ${percent(limits[0])}`;
      return {
        ...texts,
        precision: least ?? "up to 100%",
        interval: "no false alarm was seen",
        false: "none seen",
        dots: limits ? Math.floor(100 * limits[0]) : 0,
        realIn100: least?.slice(0, -1) ?? "an unknown number",
      };
    }
    const dots = Math.round(100 * precision);
    const ends = precision ? { 0: "fewer than 1", 100: "more than 99" } : { 0: "none" };
    return {
      ...texts,
      precision: percent(precision),
      interval: limits ? `${level} ${percent(limits[0])} to ${percent(limits[1])}` : "",
      false: amount(falseAlarms * volume),
      dots,
      realIn100: ends[dots] ?? `about ${dots}`,
    };
  }

  // The number in a box, or NaN.
  const typed = (box) => Number(box.value.replace("%", "").trim() || NaN);

  function fill(box, text) {
    Object.assign(box, { value: text, size: text.length + 2, readOnly: false });
    box.removeAttribute("aria-invalid");
  }

  function move(slider, stops, place, words) {
    slider.max = stops - 1;
    slider.value = place;
    slider.setAttribute("aria-valuetext", words);
  }

  // Brings one panel to life. After a live page's refresh, `positions` has where its sliders were.
  function start(root, positions) {
    const data = JSON.parse(root.dataset.explorer);
    const named = (name) => root.querySelector(`[name=${name}]`);
    const [choice, prevalence, threshold] = ["model", "prevalence", "threshold"].map(named);
    const [rateBox, cutBox] = ["typed-prevalence", "typed-threshold"].map(named);
    const model = () => data.models.at(choice ? choice.selectedIndex : -1);
    const rates = () => model().rates.map(([rate]) => rate);
    const cuts = () => model().stops.map(([rule]) => parseFloat(rule?.slice(1)));

    // What the reader asked for. One that is null follows the data.
    let wanted = { rate: null, cut: null };

    // `source` is the control that changed, if one did. What is being typed is left as it is.
    function show(source) {
      const { stops, stated } = model();
      const rate = wanted.rate ?? rates()[model().rate];
      const stop = wanted.cut === null ? model().start : nearest(cuts(), wanted.cut);
      const place = rates().indexOf(rate);
      const [, rateWords, remark] = model().rates[place] ?? [rate, `${+(100 * rate).toPrecision(12)}%`, ""];
      const rule = stops[stop][0] ?? "";
      const isNear = wanted.cut !== null && wanted.cut !== cuts()[stop];
      const texts = {
        ...((stop === model().start && stated[place]) || reweighted(data, rate, stops[stop])),
        model: model().name ?? "",
        sign: rule.slice(0, 1),
        rateRemark: remark,
        cutRemark: isNear ? `Shown for ${rule.slice(2)}, the nearest that this page holds.` : "",
      };
      for (const own of root.querySelectorAll("[data-show]")) own.textContent = texts[own.dataset.show];
      root.querySelectorAll(".alarms i").forEach((dot, at) => dot.classList.toggle("real", at < texts.dots));
      move(prevalence, rates().length, nearest(rates(), rate), rateWords);
      move(threshold, stops.length, stop, rule);
      if (source !== rateBox) fill(rateBox, rateWords.slice(0, -1));
      if (source !== cutBox) fill(cutBox, rule.slice(2));
      threshold.parentElement.hidden = !rule;
      root.classList.toggle("moved", wanted.rate !== null || wanted.cut !== null || model() !== data.models.at(-1));
    }

    // Acts on a control's input. A box whose text is no use keeps the figures as they were, and says so.
    function follow(control, change) {
      control?.addEventListener("input", () => {
        const changed = change();
        control.setAttribute("aria-invalid", !changed);
        if (!changed) return;
        Object.assign(wanted, changed);
        show(control);
      });
    }
    follow(choice, () => ({ cut: null }));
    follow(prevalence, () => ({ rate: +prevalence.value === model().rate ? null : rates()[prevalence.value] }));
    follow(threshold, () => ({ cut: +threshold.value === model().start ? null : cuts()[threshold.value] }));
    follow(rateBox, () => {
      // The box starts with the report's own rate, rounded. Typing that again must give the report's answer.
      if (typed(rateBox) === parseFloat(model().rates[model().rate][1])) return { rate: null };
      const rate = +(typed(rateBox) / 100).toPrecision(12);
      return rate > 0 && rate < 1 && { rate };
    });
    follow(cutBox, () => Number.isFinite(typed(cutBox)) && { cut: typed(cutBox) });
    root.querySelector("button").addEventListener("click", () => {
      wanted = { rate: null, cut: null };
      show();
    });

    root.positions = () => ({ model: model().name, ...wanted });
    if (positions) {
      const place = data.models.findIndex((each) => each.name === positions.model);
      if (choice && place >= 0) choice.selectedIndex = place;
      wanted = { rate: positions.rate, cut: positions.cut };
    }
    root.classList.add("ready");
    show();
  }

  function startAll(positions) {
    for (const root of document.querySelectorAll(".baserate .explorer:not(.ready)")) start(root, positions);
  }

  document.addEventListener("baserate-refreshed", (event) => startAll(event.detail));
  startAll();
})();

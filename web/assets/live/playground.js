// The live model. A control writes its change into the page's address, and what is shown follows from that address.
import { run } from "./run.js";
import { addressOf, readState } from "./state.js";
import { tourOf } from "./tour.js";
import { makeView } from "./view.js";
import { fetchReference } from "./weights.js";

/** Replace what `root` holds with the live model, once its weights have come. */
export async function open(root) {
  const reference = await fetchReference();
  const tour = tourOf(reference);
  const view = makeView(readState, change);
  let shown; // the last result
  let typingIn; // the field that made the last change, if it is a text box

  function show() {
    const state = readState();
    const result = run(reference, state);
    view.show(state, tour, result, shown);
    shown = result;
  }

  /** Each change is one step for Back, and so is a whole word typed into one box. */
  function change(part, field) {
    const address = addressOf({ ...readState(), ...part });
    const stillTyping = field && field === typingIn;
    if (stillTyping || address.href === location.href) history.replaceState(null, "", address);
    else history.pushState(null, "", address);
    typingIn = field?.type === "text" ? field : undefined;
    show();
  }

  show();
  const hadFocus = root.contains(document.activeElement);
  root.replaceChildren(...view.elements);
  if (hadFocus) root.querySelector(".steps button").focus({ preventScroll: true });
  history.replaceState(null, "", addressOf(readState()));
  addEventListener("popstate", () => {
    typingIn = undefined;
    show();
  });
}

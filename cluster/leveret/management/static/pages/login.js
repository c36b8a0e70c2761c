import { logIn } from "../api.js";
import { h, show } from "../dom.js";
import { sentence } from "../format.js";
import { text } from "../parts/fields.js";
import { callout } from "../parts/layout.js";

export default function login(onLogin) {
  const user = text("user", "User", { required: true, autocomplete: "username" });
  const password = text("password", "Password", {
    required: true,
    type: "password",
    autocomplete: "current-password",
  });
  const problem = h("div.problem", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await logIn(user.read(), password.read());
      onLogin();
    } catch (error) {
      show(problem, callout("bad", sentence(error.message)));
    }
  }
  return h(
    "main.login",
    { "data-own": true },
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "static/logo.svg", alt: "" }),
      h("h1", "Log in to Leveret"),
      user.element,
      password.element,
      problem,
      h("button.primary", "Log in"),
    ),
  );
}

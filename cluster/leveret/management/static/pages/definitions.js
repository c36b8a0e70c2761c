import { call, send, within } from "../api.js";
import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { download } from "../parts/body.js";
import { attempt, confirm } from "../parts/dialogs.js";
import { button, callout, card, code, facts, heading } from "../parts/layout.js";

export default function definitions(view) {
  let chosen = null; // The file, where it would go, and the report on it.

  const save = () =>
    attempt(view, async () => {
      download("definitions.json", await (await send("GET", within("definitions", view.vhost))).blob());
      return "Exported the definitions";
    });

  async function rehearse({ target }) {
    const [file] = target.files;
    const url = within("definitions", view.vhost);
    try {
      chosen = file && { file, url, report: await call("POST", `${url}?dry_run=true`, file) };
    } catch (error) {
      chosen = { url, problem: error.message };
    }
    view.redraw();
  }

  const load = () =>
    confirm(view, {
      title: `Import ${chosen.file.name}?`,
      intro:
        "Users, permissions and policies of the same names are replaced, passwords included. No queue is deleted, but a policy with a lower length limit or less retention drops messages.",
      action: "Import",
      async act() {
        const report = await call("POST", chosen.url, chosen.file);
        chosen.report = report ?? { ...chosen.report, not_imported: [], dry_run: false };
        return "Imported the definitions";
      },
    });

  function outcome({ report, problem }) {
    if (problem) return callout("bad", sentence(problem));
    const { dry_run, imported, not_imported: left } = report;
    return [
      h("h3", dry_run ? "It would import" : "Imported"),
      facts(
        Object.entries(imported).map(([kind, number]) => [
          kind === "vhosts" ? "Virtual hosts" : sentence(kind),
          count(number),
        ]),
      ),
      left.length
        ? callout(
            "warning",
            h("strong", "Not carried over"),
            h(
              "ul",
              left.map((text) => h("li.name", sentence(text))),
            ),
          )
        : callout("good", "Everything in the file is carried over."),
      dry_run && button("Import it", load, "primary"),
    ];
  }

  return {
    title: "Definitions",
    load: async () => null,
    render() {
      const scope = () => (view.vhost ? ["the virtual host ", code(view.vhost)] : "the whole cluster");
      return [
        heading("Definitions", "Everything but the messages, in the JSON that RabbitMQ reads and writes"),
        h(
          "div.columns.uneven",
          card(
            "Export",
            null,
            h(
              "div.prose",
              h(
                "p",
                "The exchanges, queues, bindings and policies of ",
                scope(),
                view.vhost ? "." : ", with its users and their password hashes. Keep the file secret.",
              ),
              button("Download definitions", save),
            ),
          ),
          card(
            "Import",
            null,
            h(
              "div.prose",
              h(
                "p",
                "Choose a file to import into ",
                scope(),
                ". You first see what it would do, and what would be left out.",
              ),
              h("input", {
                type: "file",
                accept: ".json",
                onchange: rehearse,
                "aria-label": "Definitions file",
              }),
              chosen?.url === within("definitions", view.vhost) && outcome(chosen),
            ),
          ),
        ),
      ];
    },
  };
}

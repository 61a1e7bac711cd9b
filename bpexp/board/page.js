// Runs in TensorBoard's page, before its own script. Each part does nothing if its element isn't there.

const SETTINGS = "_tb_global_settings";
const roomy = { sideBarWidthInPercent: 30, timeSeriesSettingsPaneOpened: false };
localStorage.setItem(SETTINGS, JSON.stringify({ ...roomy, ...JSON.parse(localStorage.getItem(SETTINGS)) }));

// A view opens on its main curves, unsmoothed. Unfiltered, the diagnostics would come first.
if (!location.search) {
  const tagFilter = location.pathname === "/layers/" ? "log10" : "^(?!final/|check/|.*/layer_)";
  history.replaceState(null, "", `?${new URLSearchParams({ smoothing: 0, tagFilter })}${location.hash}`);
}

// The server puts VIEWS, each view's title by its address, before this script.
const bar = Object.assign(document.createElement("nav"), { id: "bpexp-bar" });
for (const [view, title] of Object.entries(VIEWS)) {
  const link = Object.assign(document.createElement("a"), { href: `${view}/`, textContent: title });
  if (location.pathname === `${view}/`) link.ariaCurrent = "page";
  bar.append(link);
}
const caption = Object.assign(document.createElement("span"), { id: "bpexp-caption" });
bar.append(caption);
const style = document.createElement("style");
style.textContent = `
  #bpexp-bar { font: 14px/28px Roboto, sans-serif; height: 28px; padding: 0 16px; overflow: hidden; }
  #bpexp-bar a { color: inherit; margin-right: 20px; }
  #bpexp-bar a[aria-current] { font-weight: bold; text-decoration: none; }
  #bpexp-caption { opacity: 0.75; }
  body > tb-webapp { height: calc(100% - 28px) !important; }
  runs-data-table tb-data-table-content-cell { overflow-wrap: anywhere; }`;
document.body.prepend(style, bar);

// TensorBoard reloads every 30 seconds at best, whether or not anything is new.
let shown;
async function follow() {
  try {
    if (!document.hidden) {
      const status = await (await fetch("bpexp/status")).json();
      caption.textContent = status.caption;
      const reload = document.querySelector("app-header-reload button:not(:disabled, .loading)");
      if (status.version !== (shown ??= status.version) && reload) {
        reload.click();
        shown = status.version;
      }
    }
  } catch {
    caption.textContent = "The server has stopped.";
  }
  setTimeout(follow, 1000);
}
follow();

// The HParams table gives every column 160 pixels, which pushes the scores out of sight.
function narrowColumns() {
  const path = ["tf-hparams-dashboard", "tf-hparams-main", "tf-hparams-sessions-pane", "tf-hparams-table-view"];
  const table = path.reduce((root, name) => root?.querySelector(name)?.shadowRoot, document);
  table?.querySelector("vaadin-grid").style.setProperty("font-size", "14px");
  table?.querySelectorAll("vaadin-grid-column:not([narrowed])").forEach((column) => {
    column.toggleAttribute("narrowed");
    column.width = column.flexGrow ? "120px" : "84px";
  });
}
setInterval(narrowColumns, 250);

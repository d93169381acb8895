// Shows `posts`, a few at a time. Every text goes in as a text node, and never as HTML.
const STEP = 5;
const form = document.querySelector("form");
const more = document.getElementById("more");
let limit = STEP;

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function row(own) {
  const reply = make("td", own.reply || make("small", "(an empty reply)"));
  if (own.evidence) reply.append(make("br"), make("small", `Evidence: ${own.evidence}`));
  const system = make("th", own.system, make("br"), make("small", [own.role, own.model].filter(Boolean).join(" · ")));
  return make("tr", system, reply, make("td", make("small", own.scores || "not scored")));
}

function article(post) {
  const head = make("tr", ...["system", "reply", "scores"].map((name) => make("th", name)));
  const asked = make("p", make("b", "Post: ", post.text), make("br"), make("small", post.about));
  return make("article", asked, make("table", make("thead", head), make("tbody", ...post.replies.map(row))));
}

function show() {
  const { study, system, target, words } = Object.fromEntries(new FormData(form));
  const asked = words.toLowerCase().split(/\s+/);
  const holds = (...texts) => asked.every((word) => texts.join(" ").toLowerCase().includes(word));
  const wanted = (own, post) => (!system || own.system === system) && holds(post.text, own.reply, own.evidence);
  const found = posts
    .filter((post) => (!study || post.study === study) && (!target || post.target === target))
    .map((post) => ({ ...post, replies: post.replies.filter((own) => wanted(own, post)) }))
    .filter((post) => post.replies.length);
  document.getElementById("count").textContent = `${found.length} of ${posts.length} posts match.`;
  document.getElementById("posts").replaceChildren(...found.slice(0, limit).map(article));
  more.hidden = found.length <= limit;
}

for (const [name, items] of [["study", posts], ["target", posts], ["system", posts.flatMap((post) => post.replies)]]) {
  for (const value of new Set(items.map((item) => item[name]).filter(Boolean))) form[name].add(new Option(value));
}
for (const event of ["input", "change"]) form.addEventListener(event, () => { limit = STEP; show(); });
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => { limit += 4 * STEP; show(); });
// After Back, the browser fills in the form again, late and with no event of its own.
addEventListener("pageshow", () => setTimeout(show));
show();

// The writes that this tab has sent, so that the same arguments keep their idempotency key through a reload.

const KEPT_MILLISECONDS = 3_600_000;

/** Those of one user and tool, by their arguments as JSON. Each has its `key`, and its call's `id` once that is known. */
export function runsOf(me, tool) {
  const name = JSON.stringify(["runs", me.email.toLowerCase(), me.workspace, tool]);
  const all = () => new Map(JSON.parse(sessionStorage.getItem(name) ?? "[]").filter(([, run]) => Date.now() - run.at < KEPT_MILLISECONDS));
  return {
    get: (sent) => all().get(sent),
    unanswered: () => [...all()].filter(([, run]) => !run.id).map(([sent]) => sent),
    /** With no `run`, it is forgotten. */
    set(sent, run) {
      const runs = all();
      if (run) runs.set(sent, { ...run, at: Date.now() });
      else runs.delete(sent);
      sessionStorage.setItem(name, JSON.stringify([...runs]));
    },
  };
}

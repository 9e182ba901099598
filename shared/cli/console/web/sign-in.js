// Signing in to a server from here. The browser leaves for the server's page, and comes back to this console's own address.

import { href } from "./address.js";
import { isWebLink } from "./dom.js";
import { appliedUser } from "./user.js";

export async function signIn(signingIn, server) {
  const body = { server, redirect_uri: `${location.origin}/{issuer_hash}/callback` };
  const { url } = await signingIn.send("POST", "sign-ins", { as: appliedUser(), body });
  if (!isWebLink(url)) throw new Error("The link is not that of a sign-in on the web.");
  sessionStorage.setItem("signing in from", href("sign-ins"));
  location.assign(url);
}

/** The address to which the browser has just come back, until the page has taken it. */
export const callbacks = [];

if (location.pathname.endsWith("/callback")) {
  // Any site can send a browser to this address. It counts only in a tab that began a sign-in.
  const from = sessionStorage.getItem("signing in from");
  sessionStorage.removeItem("signing in from");
  if (from) callbacks.push(location.href);
  history.replaceState(null, "", `/${from ?? "#sign-ins"}`);
}

// OpenCode's web tools run in its own process, which has the host's network for the model's provider.
// This sends their requests to the room's proxy instead.
const hasNetwork = process.env.BAND_OPENCODE_NETWORK === "1"
const unix = process.env.BAND_OPENCODE_PROXY // its socket
const REDIRECTS = [301, 302, 303, 307, 308]
const MAX_REDIRECTS = 10
const AS_TEXT = { headers: { "content-type": "text/plain" } }
const direct = globalThis.fetch

// `fetch` cannot tell who calls it. So an origin that a tool has asked for goes through the proxy from then on.
// Only allowed ones are added, or a tool could cut OpenCode off from the provider.
const admitted = new Set()

class Refused extends Error {}

async function admit(address) {
  const { origin, protocol } = new URL(address)
  if (!["http:", "https:"].includes(protocol)) throw new Error("Only http:// and https:// addresses can be fetched.")
  if (admitted.has(origin)) return
  const answer = await direct(`http://proxy/check/${origin}`, { unix })
  const text = await answer.text()
  if (!answer.ok) throw new Refused(text.trim())
  admitted.add(origin)
}

async function throughProxy(url, init, redirects = 0) {
  const target = `http://proxy/${url.origin}${url.pathname}${url.search}`
  const response = await direct(target, { ...init, unix, redirect: "manual" })
  const location = REDIRECTS.includes(response.status) && response.headers.get("location")
  if (!location) return Object.defineProperties(response, { url: { value: url.href }, redirected: { value: redirects > 0 } })
  const next = new URL(location, url)
  await admit(next)
  if (init.redirect === "manual") return response
  if (redirects === MAX_REDIRECTS) throw new Error("Too many redirects.")
  await response.body?.cancel()
  const headers = new Headers(init.headers)
  if (next.origin !== url.origin) for (const name of ["authorization", "cookie"]) headers.delete(name)
  const keepsBody = response.status >= 307 || init.method === "HEAD"
  return throughProxy(next, { ...init, headers, ...(keepsBody ? {} : { method: "GET", body: undefined }) }, redirects + 1)
}

function fetch(input, init) {
  const url = input instanceof Request ? null : URL.parse(String(input)) // no tool passes a Request
  return admitted.has(url?.origin) ? throughProxy(url, init ?? {}) : direct(input, init)
}

// Of a failed request `webfetch` says only "Transport error", so a refusal takes the place of the page.
const fetchForTheClient = (input, init) =>
  fetch(input, init).catch((error) => {
    if (error instanceof Refused) return new Response(`That page redirects. ${error.message}`, AS_TEXT)
    throw error
  })

// OpenCode's HTTP client comes from the Effect library, and keeps the `fetch` that it found first, maybe before any plugin
// was loaded. But at each request it asks the running fiber for it. A hook runs in a fiber until its first `await`.
let isFetchReplaced = false

function replaceFetch() {
  const fiber = globalThis["~effect/Fiber/currentFiber"]
  if (!fiber?.getRef) throw new Error("The web tools of this release of OpenCode cannot be confined, so they are off.")
  const fibers = Object.getPrototypeOf(fiber)
  const { getRef } = fibers
  fibers.getRef = function (reference) {
    return reference.key === "effect/http/FetchHttpClient/Fetch" ? fetchForTheClient : getRef.call(this, reference)
  }
  globalThis.fetch = Object.assign(fetch, { preconnect: direct.preconnect }) // for the model's code in `execute`
  isFetchReplaced = true
}

export async function requireNetwork(tool, url) {
  if (hasNetwork) return
  if (!unix) throw new Error("This room has no network.")
  // A search service fetches pages from any host.
  if (tool !== "webfetch") throw new Error("Web search is off in this room. The operator can set `network = true`.")
  if (!isFetchReplaced) replaceFetch()
  await admit(url)
}

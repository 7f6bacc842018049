package ui

import (
	"crypto/subtle"
	"net/http"

	"github.com/lvmplane/lvmplane/internal/tlsconfig"
)

// policy lets the page load only its own files, and turn no string into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// isolate keeps other sites from framing, embedding or caching any answer.
func isolate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		// A site that points its own name at loopback still sends that name. Any port passes, for ssh -L.
		if !tlsconfig.IsLoopback(r.Host) {
			http.Error(w, "use the address that lvmplane ui printed", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// requireKey admits only the page itself. The key comes in a header, because a cookie would also go to every other port of this host.
func requireKey(key string, next http.Handler) http.Handler {
	want := []byte("Bearer " + key)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch site := r.Header.Get("Sec-Fetch-Site"); {
		case site != "" && site != "same-origin":
			http.Error(w, "other pages may not read this", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "use the address that lvmplane ui printed, with its key", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

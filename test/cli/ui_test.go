package cli_test

import (
	"cmp"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/test/cluster"
)

// site is a running lvmplane ui. test/ui looks at its page in a browser.
type site struct {
	t         *testing.T
	base, key string
}

func (s shell) startUI() site {
	s.t.Helper()
	address := s.start("", "ui").await(s.t, `^(http://127\.0\.0\.1:\d+)/#key=(\w{26,})$`)
	return site{s.t, address[1], address[2]}
}

// ask sends a request with the key, unless a header replaces that, and returns the answer.
func (s site) ask(line string, headers map[string]string) (status int, header http.Header, body string) {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.base+path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	request.Host = cmp.Or(headers["Host"], request.Host)
	request.Header.Set("Authorization", "Bearer "+s.key)
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response.StatusCode, response.Header, string(data)
}

func TestUIAnswersOnlyItsOwnPage(t *testing.T) {
	s, _ := startDev(t, "--simulate", "--nodes", "1")
	ui, other := s.startUI(), s.startUI()
	type headers = map[string]string
	for _, c := range []struct {
		name, line string
		headers    headers
		want       int
	}{
		{"the page", "GET /api/nodes", headers{"Sec-Fetch-Site": "same-origin"}, http.StatusOK},
		{"the page through ssh -L", "GET /api/nodes", headers{"Host": "localhost:8000"}, http.StatusOK},
		{"the page's files", "GET /", headers{"Authorization": ""}, http.StatusOK},
		{"no key", "GET /api/nodes", headers{"Authorization": ""}, http.StatusUnauthorized},
		{"an empty key", "GET /api/nodes", headers{"Authorization": "Bearer "}, http.StatusUnauthorized},
		{"another run's key", "GET /api/nodes", headers{"Authorization": "Bearer " + other.key}, http.StatusUnauthorized},
		{"the key anywhere else", "GET /api/nodes?key=" + ui.key, headers{"Authorization": "", "Cookie": "key=" + ui.key}, http.StatusUnauthorized},
		{"a page on another port", "GET /api/nodes", headers{"Sec-Fetch-Site": "same-site"}, http.StatusForbidden},
		{"a name that was pointed at loopback", "GET /api/nodes", headers{"Host": "rebound.example"}, http.StatusMisdirectedRequest},
		{"that name, for the files", "GET /", headers{"Host": "127.0.0.1.rebound.example:80"}, http.StatusMisdirectedRequest},
		{"a preflight", "OPTIONS /api/nodes", headers{"Access-Control-Request-Method": "GET"}, http.StatusMethodNotAllowed},
		{"a change", "POST /lvmplane.v1.VolumeService/DeleteVolume", nil, http.StatusMethodNotAllowed},
	} {
		status, header, body := ui.ask(c.line, c.headers)
		if status != c.want {
			t.Errorf("%s: status %d, want %d: %s", c.name, status, c.want, body)
		}
		if header.Get("Set-Cookie") != "" || header.Get("Access-Control-Allow-Origin") != "" || strings.Contains(body, ui.key) ||
			!strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: got %v and %s", c.name, header, body)
		}
	}
	for _, address := range []string{":7430", "0.0.0.0:7430", "[::]:7430"} {
		s.fails("ui --listen "+address, "needs a loopback address")
	}
	s.fails("ui --listen 7430", "give HOST:PORT")
	s.fails("ui --listen "+strings.TrimPrefix(ui.base, "http://"), "choose another --listen")
	s.fails("dev --sample", "needs --simulate")
}

// No watch sends a change in a volume's use alone.
func TestUIFollowsTheUseOfAGrowingVolume(t *testing.T) {
	s, _ := startDev(t, "--simulate", "--sample", "--nodes", "2")
	ui, used, seen := s.startUI(), regexp.MustCompile(`"used":[1-9]\d*`), map[string]bool{}
	for polls, deadline := time.Tick(100*time.Millisecond), time.After(patience); len(seen) < 2; {
		_, _, body := ui.ask("GET /api/volumes?q=shop/postgres-1", nil)
		if figure := used.FindString(body); figure != "" {
			seen[figure] = true
		}
		select {
		case <-polls:
		case <-deadline:
			t.Fatalf("its use has not changed: %s", body)
		}
	}
}

func TestUIOfAViewerOutlivesTheControlPlane(t *testing.T) {
	c := cluster.Start(t, cluster.Options{TLS: true})
	as := func(role tlsconfig.Role) shell {
		f := c.Issue(role, "ana")
		return shell{t, map[string]string{"LVMPLANE_SERVER": c.Replicas[0].API, "LVMPLANE_CA_FILE": f.CA, "LVMPLANE_CERT_FILE": f.Cert, "LVMPLANE_KEY_FILE": f.Key}}
	}
	admin := as(tlsconfig.Admin)
	c.AddSimulated("a", 8<<30)
	admin.run("apply -f testdata/spec.yaml")
	c.WaitReady(1)
	as(tlsconfig.Node).fails("ui", "(Forbidden)")

	ui := as(tlsconfig.Viewer).startUI()
	await := func(text string, there bool) {
		t.Helper()
		c.Poll(text, func() bool {
			_, _, body := ui.ask("GET /api/volumes", nil)
			return strings.Contains(body, text) == there
		})
	}
	await(`"lost":"","loading":false,"refused":[]`, true)
	admin.run("volume create before --size 1Gi")
	await(`"name":"before"`, true)

	c.Replicas[0].Stop()
	await(`"lost":""`, false)
	await(`"name":"before"`, true)
	c.Replicas[0].Start()
	admin.run("volume create after --size 1Gi")
	admin.run("volume delete before")
	await(`"lost":""`, true)
	await(`"name":"after"`, true)
	await(`"name":"before"`, false)
}

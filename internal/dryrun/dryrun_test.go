package dryrun_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/internal/dryrun"
)

// echo answers with the query and the body that it got.
type echo struct{}

func (echo) RoundTrip(req *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	_, err := reply.WriteString(req.URL.RawQuery + "|")
	if err == nil && req.Body != nil {
		_, err = io.Copy(reply, req.Body)
	}
	return reply.Result(), err
}

func TestWhatIsSent(t *testing.T) {
	const refused = ""
	for request, want := range map[string]string{
		"GET /api/v1/nodes?watch=1":                                  "watch=1|body",
		"PATCH /api/v1/nodes/a?fieldManager=x":                       "dryRun=All&fieldManager=x|body",
		"PUT /apis/example.com/v1/things/a?dryRun=":                  "dryRun=All|body",
		"DELETE /api/v1/nodes/a":                                     "dryRun=All|",
		"POST /api/v1/namespaces/n/pods/p/eviction":                  "dryRun=All|body",
		"PUT /api/v1/namespaces/n/secrets/token":                     "dryRun=All|body",
		"POST /api/v1/namespaces/n/serviceaccounts/s/token":          "|body",
		"GET /api/v1/nodes/a/proxy/stats":                            "|body",
		"POST /api/v1/nodes/a/proxy/run":                             refused,
		"GET /clusters/c/api/v1/namespaces/n/pods/p/exec?command=ls": refused,
	} {
		method, target, _ := strings.Cut(request, " ")
		req := httptest.NewRequestWithContext(t.Context(), method, target, strings.NewReader("body"))
		if got := send(t, req); got != want {
			t.Errorf("%s: sent %q, want %q", request, got, want)
		}
	}
	exempt := httptest.NewRequestWithContext(dryrun.Exempt(t.Context()), http.MethodPost, "/api/v1/namespaces/n/events", nil)
	if got := send(t, exempt); got != "|" {
		t.Errorf("an exempt request was sent as %q", got)
	}
}

func send(t *testing.T, req *http.Request) string {
	response, err := dryrun.Transport(dryrun.Transport(echo{})).RoundTrip(req)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

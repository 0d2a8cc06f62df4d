// Package gceserver is a stateful stand-in for the Compute Engine API, for tests.
//
// It speaks the wire format and imports no SDK, so that it checks the provider
// rather than agrees with it. It also issues OAuth tokens and answers as a
// metadata server, so that a binary can use the normal credential chain.
package gceserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Where a new server's resources are.
const (
	Project       = "shop"
	ProjectNumber = "4711"
	Region        = "us-central1"
	ZoneA         = Region + "-a"
	ZoneB         = Region + "-b"
	// DefaultNetwork exists from the start.
	DefaultNetwork Link = "projects/" + Project + "/global/networks/default"
)

const apiPrefix = "/compute/v1/"

// Server is one Compute API. It is safe for concurrent use.
type Server struct {
	url    string
	client *http.Client

	mu         sync.Mutex
	behavior   Behavior
	resources  map[Link]*Resource
	deleted    []*Resource
	operations []*operation
	pending    []*operation
	faults     []*Fault
	calls      []Call
	needed     map[string]bool
	lastID     int
	needsToken bool
	filterCost map[time.Time]int
}

// Behavior is how the cloud behaves. The zero value is a fast, healthy cloud.
type Behavior struct {
	// PageSize is the most items on a page. Zero means 500.
	PageSize int
	// EmptyPages puts an empty page, with a token, before each other page.
	EmptyPages bool
	// ListLag is how long listings go on showing a creation or deletion as not done.
	ListLag time.Duration
	// OperationTime is how long a write takes. It takes effect at the end.
	OperationTime time.Duration
	// CallsPerMinute is each method's quota, which refills on the minute.
	CallsPerMinute int
	// Unrelated is how many more items a collection has, which every filter leaves
	// out. They spend the quota filtered_list_cost_overhead.
	Unrelated map[string]int
	// RouteQuota and DisksPerInstance are limits, unless zero.
	RouteQuota, DisksPerInstance int
	// Unreachable holds the zones that are down, and how listings admit it.
	Unreachable map[string]Signal
	// Granted, unless nil, lists all permissions that the caller has.
	Granted []string
}

// Call is one request to the Compute API.
type Call struct {
	// Method is the collection and the verb, such as "routes.insert".
	Method    string
	Target    Link
	RequestID string
	at        time.Time
}

// New returns a server that opens no socket. Only its Client reaches it, which
// lets it run in testing/synctest.
func New() *Server {
	s := &Server{
		url:        "http://127.0.0.1:0",
		resources:  map[Link]*Resource{},
		needed:     map[string]bool{},
		filterCost: map[time.Time]int{},
	}
	s.client = &http.Client{Transport: inProcess{s}}
	s.Put(DefaultNetwork, Resource{})
	return s
}

// Start returns a server that listens on loopback until the test ends.
func Start(tb testing.TB) *Server {
	s := New()
	listener := httptest.NewServer(s)
	tb.Cleanup(listener.Close)
	s.url, s.client = listener.URL, listener.Client()
	return s
}

// Endpoint is the base URL to give to the SDK.
func (s *Server) Endpoint() string { return s.url + apiPrefix }

// Client reaches the server without credentials.
func (s *Server) Client() *http.Client { return s.client }

// Behave changes how the cloud behaves from now on.
func (s *Server) Behave(b Behavior) {
	defer s.lock()()
	s.behavior = b
}

// Calls returns the requests so far whose method starts with prefix.
func (s *Server) Calls(prefix string) []Call {
	defer s.lock()()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return !strings.HasPrefix(c.Method, prefix) })
}

// Permissions returns, sorted, the permissions that the requests so far needed.
func (s *Server) Permissions() []string {
	defer s.lock()()
	return slices.Sorted(maps.Keys(s.needed))
}

// lock also ends the operations that are due, so that no goroutine has to.
func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	s.settle()
	return s.mu.Unlock
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.URL.Path, apiPrefix) {
		s.serveAuth(w, r)
		return
	}
	req, failure := parseRequest(r)
	var reply any
	if failure == nil {
		reply, failure = s.serve(req)
	}
	w.Header().Set("Content-Type", "application/json")
	switch failure {
	case nil:
		_ = json.NewEncoder(w).Encode(masked(reply, r.URL.Query().Get("fields")))
	case errLostReply:
		// The client cannot tell a body that ends early from a connection that broke.
		_, _ = io.WriteString(w, `{"kind":`)
	default:
		failure.write(w)
	}
}

func (s *Server) serve(req *request) (any, *Error) {
	if failure := s.admit(req); failure != nil {
		return nil, failure
	}
	if req.fault.Hang {
		<-req.Context().Done()
		return nil, ErrBackend
	}
	if req.verb == "wait" {
		s.await(req)
	}
	defer s.lock()()
	reply, failure := s.dispatch(req)
	if req.fault.LoseReply {
		return nil, errLostReply
	}
	return reply, failure
}

func (s *Server) dispatch(req *request) (any, *Error) {
	switch req.verb {
	case "list", "aggregatedList":
		return s.list(req)
	case "get", "wait":
		return s.get(req)
	case "insert":
		return s.start(req, s.insertRoute)
	case "delete":
		return s.start(req, s.delete)
	case "attachDisk":
		return s.start(req, s.attachDisk)
	case "detachDisk":
		return s.start(req, s.detachDisk)
	case "stop":
		return s.start(req, s.stopInstance)
	case "listManagedInstances":
		return s.listManagedInstances(req)
	case "removePeering":
		return s.start(req, s.removePeering)
	case "setDiskAutoDelete":
		return s.start(req, s.setDiskAutoDelete)
	}
	return nil, invalid("The server does not implement %s", req.method())
}

// request is a parsed call. Its target is a resource, or else a collection.
type request struct {
	*http.Request
	target                    Link
	project, collection, verb string
	body                      []byte
	fault                     Fault
}

func (r *request) method() string { return r.collection + "." + r.verb }

func parseRequest(r *http.Request) (*request, *Error) {
	parts := strings.Split(strings.TrimPrefix(r.URL.Path, apiPrefix), "/")
	body, err := io.ReadAll(r.Body)
	if err != nil || len(parts) < 2 || parts[0] != "projects" {
		return nil, notFound(Link(r.URL.Path))
	}
	if parts[1] == ProjectNumber {
		parts[1] = Project
	}
	req := &request{Request: r, project: parts[1], collection: "projects", verb: "get", body: body}
	at := 3
	if len(parts) > 2 && (parts[2] == "zones" || parts[2] == "regions") {
		at = 4
	}
	req.target = Link(strings.Join(parts[:min(at+2, len(parts))], "/"))
	if len(parts) <= at {
		return req, nil
	}
	req.collection = parts[at]
	switch rest := len(parts) - at - 1; {
	case parts[2] == "aggregated":
		req.verb = "aggregatedList"
	case rest == 0 && r.Method == http.MethodGet:
		req.verb = "list"
	case rest == 0:
		req.verb = "insert"
	case rest == 2:
		req.verb = parts[at+2]
	case r.Method == http.MethodDelete:
		req.verb = "delete"
	}
	return req, nil
}

// inProcess is a transport with no socket.
type inProcess struct{ server *Server }

func (t inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	served := r.Clone(r.Context())
	if served.Body == nil {
		served.Body = io.NopCloser(&bytes.Buffer{})
	}
	recorder := httptest.NewRecorder()
	if r.Context().Err() == nil {
		t.server.ServeHTTP(recorder, served)
	}
	if err := r.Context().Err(); err != nil {
		return nil, fmt.Errorf("%s %s: %w", r.Method, r.URL.Path, err)
	}
	return recorder.Result(), served.Body.Close()
}

// Package awsserver is a stateful loopback server that speaks the wire format of
// EC2, Auto Scaling, both load balancer APIs, the tag search and STS.
//
// It follows AWS's documentation where moto does not: pages, limits on requests,
// throttling, lag, quotas, blackholes and dependencies. It imports no SDK, so it
// cannot share a mistake with one.
package awsserver

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Account owns everything.
	Account = "123456789012"
	// Region holds everything. Requests that are signed for another see nothing.
	Region = "us-east-1"
	// RoleAccessKey is the access key that AssumeRole hands out.
	RoleAccessKey = "ASIAASSUMED"
)

// Options configure a Server. The zero value works.
type Options struct {
	// PageSize is the most items on a page. Zero means what the request asks for.
	PageSize int
	// EmptyPages puts a page with a token and no items before every other.
	EmptyPages bool
	// RouteQuota limits a table's routes of each IP family. Zero means 500.
	RouteQuota int
	// MaxAttachments limits an instance's volumes. Zero means 28.
	MaxAttachments int
	// Delay is how long things stay in states such as attaching, shutting-down
	// and deleting. See also [Server.Settle].
	Delay time.Duration
	// InstanceMeansPrimary lets ModifyInstanceAttribute act on the primary one of
	// several interfaces, where EC2 is reported to refuse.
	InstanceMeansPrimary bool
	// StaleAssociations lets a route table's associations outlive their subnets,
	// as they do in moto.
	StaleAssociations bool
}

// Server is one account and region. Its methods are safe for concurrent use, and
// panic on an ID that a test has got wrong.
type Server struct {
	// URL is the endpoint of every service.
	URL string

	opts   Options
	http   *httptest.Server
	closed chan struct{}

	mu        sync.Mutex
	world     *world
	frozen    *world
	serial    int
	pending   []transition
	faults    []*Fault
	allowed   []string
	calls     []Call
	disrupted string
	self      string
}

type transition struct {
	at     time.Time
	finish func()
}

// Call is one request.
type Call struct {
	// Action is spelled as in an IAM policy, such as "ec2:CreateRoute". Requests
	// to the instance metadata service are "imds".
	Action string
	// Params is the request's form.
	Params url.Values
	// Header is the request's header.
	Header http.Header
	// AccessKey and Region are those of the signature.
	AccessKey, Region string
}

// Start returns a server that holds nothing.
func Start(opts Options) *Server {
	opts.RouteQuota, opts.MaxAttachments = cmp.Or(opts.RouteQuota, 500), cmp.Or(opts.MaxAttachments, 28)
	s := &Server{opts: opts, world: newWorld(), closed: make(chan struct{})}
	s.http = httptest.NewServer(s)
	s.URL = s.http.URL
	return s
}

// Close ends the server, and any request that hangs.
func (s *Server) Close() {
	close(s.closed)
	s.http.Close()
}

// Env returns the variables that make an SDK use this server, and nothing of
// the machine's.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.URL, "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Calls returns the requests for the actions, or all of them, in order.
func (s *Server) Calls(actions ...string) []Call {
	defer s.lock()()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool {
		return len(actions) > 0 && !slices.Contains(actions, c.Action)
	})
}

// CallCounts returns how often each action was asked for.
func (s *Server) CallCounts() map[string]int {
	counts := map[string]int{}
	for _, call := range s.Calls() {
		counts[call.Action]++
	}
	return counts
}

// ResetCalls forgets the requests so far.
func (s *Server) ResetCalls() {
	defer s.lock()()
	s.calls = nil
}

// Settle ends every state that would end after Options.Delay.
func (s *Server) Settle() {
	defer s.lock()()
	s.advance(true)
}

// lock also brings the world up to date.
func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	s.advance(false)
	return s.mu.Unlock
}

func (s *Server) later(finish func()) {
	s.pending = append(s.pending, transition{time.Now().Add(s.opts.Delay), finish})
}

func (s *Server) advance(all bool) {
	for len(s.pending) > 0 && (all || !time.Now().Before(s.pending[0].at)) {
		next := s.pending[0]
		s.pending = s.pending[1:]
		next.finish()
	}
}

// Do answers a request in the caller's goroutine, with no socket, so that a
// client can run in testing/synctest. Start the server outside the bubble, and
// inject no Hang.
func (s *Server) Do(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, r)
	return reply.Result(), nil
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/latest/") {
		s.serveMetadata(w, r)
		return
	}
	if strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetResources") {
		s.serveTagSearch(w, r)
		return
	}
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	api, known := services[r.PostForm.Get("Version")]
	if !known {
		http.Error(w, "unknown API version", http.StatusBadRequest)
		return
	}
	action := r.PostForm.Get("Action")
	call := Call{Action: api.prefix + ":" + action, Params: r.PostForm, Header: r.Header}
	_, scope, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	if parts := strings.Split(scope, "/"); len(parts) > 2 {
		call.AccessKey, call.Region = parts[0], parts[2]
	}

	fault := s.admit(call)
	if fault.Hang {
		select {
		case <-r.Context().Done():
		case <-s.closed:
		case <-fault.removed:
		}
		panic(http.ErrAbortHandler)
	}
	var body []node
	var err *refusal
	if fault.Code == "" || fault.AfterEffect {
		body, err = s.perform(api, action, call)
	}
	if fault.Code != "" {
		err = api.refusalFor(fault, call.Action)
	}
	status, text := api.encode(action, body, err)
	if fault.Garble != nil {
		text = fault.Garble(text)
	}
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	w.WriteHeader(status)
	fmt.Fprint(w, text)
}

func (s *Server) perform(api service, action string, call Call) ([]node, *refusal) {
	handle, ok := api.actions[action]
	if !ok {
		return nil, refuse("InvalidAction", "The action %s is not valid for this web service.", action)
	}
	defer s.lock()()
	r := &request{Server: s, world: s.world, form: call.Params}
	switch {
	case call.Region != Region:
		r.world = newWorld()
	case s.frozen != nil && strings.HasPrefix(action, "Describe"):
		r.world = s.frozen
	}
	return handle(r)
}

// SetSelf names the instance that the metadata service under URL speaks for.
func (s *Server) SetSelf(instanceID string) {
	defer s.lock()()
	s.self = instanceID
}

func (s *Server) serveMetadata(w http.ResponseWriter, r *http.Request) {
	defer s.lock()()
	s.calls = append(s.calls, Call{Action: "imds"})
	switch path := r.URL.Path; {
	case path == "/latest/api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(w, "token")
	case s.self != "" && path == "/latest/meta-data/instance-id":
		fmt.Fprint(w, s.self)
	case s.self != "" && path == "/latest/dynamic/instance-identity/document":
		fmt.Fprintf(w, `{"region": %q, "instanceId": %q}`, Region, s.self)
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) newID(prefix string) string {
	s.serial++
	return fmt.Sprintf("%s-%017x", prefix, s.serial)
}

// sorted returns a map's values in the order of their keys.
func sorted[T any](m map[string]*T) []*T {
	values := make([]*T, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

func must[T any](m map[string]*T, id string) *T {
	value, ok := m[id]
	if !ok {
		panic(fmt.Sprintf("awsserver: there is no %T with the ID %q", *new(T), id))
	}
	return value
}

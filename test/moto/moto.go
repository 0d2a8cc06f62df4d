// Package moto runs the AWS emulator moto on loopback, for the length of one test.
package moto

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/ccmkit/ccmkit/test/process"
)

// Region is where the tests' resources live.
const Region = "us-east-1"

// Server is a moto behind two proxies, which together pass one request at a
// time, since moto has no locks.
type Server struct {
	// URL is the endpoint for the product. Its calls are counted.
	URL string
	// AdminURL is the endpoint for the test's own calls, which are not.
	AdminURL string

	mu    sync.Mutex
	moto  http.Handler
	calls map[string]int
	log   []url.Values
}

// Start returns a moto that is ready.
func Start(t testing.TB) *Server {
	t.Helper()
	port := strconv.Itoa(process.FreePort(t))
	address := net.JoinHostPort("127.0.0.1", port)
	process.Start(t, nil, process.Tool(t, "moto_server"), "--host=127.0.0.1", "--port="+port)
	process.Eventually(t, "moto listens", func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})

	moto := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	moto.ModifyResponse = nameBalancersAsAWSDoes
	s := &Server{moto: moto, calls: map[string]int{}}
	product, admin := httptest.NewServer(s.proxy(true)), httptest.NewServer(s.proxy(false))
	t.Cleanup(product.Close)
	t.Cleanup(admin.Close)
	s.URL, s.AdminURL = product.URL, admin.URL
	return s
}

// Env points a program's AWS SDK at the server.
func (s *Server) Env() []string {
	return []string{"AWS_ENDPOINT_URL=" + s.URL, "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test"}
}

// Calls returns how often each action has been called through URL.
func (s *Server) Calls() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// Log returns the parameters of every call through either endpoint, in the order
// in which moto served them.
func (s *Server) Log() []url.Values {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.log)
}

// nameBalancersAsAWSDoes mends moto's host names, which are all those of classic load
// balancers. AWS's own provider tells a network load balancer by its name.
func nameBalancersAsAWSDoes(response *http.Response) error {
	original := response.Body
	defer func() { _ = original.Close() }()
	body, err := io.ReadAll(original)
	if bytes.Contains(body, []byte("<LoadBalancerArn>")) {
		body = bytes.ReplaceAll(body, []byte(Region+".elb.amazonaws.com"), []byte("elb."+Region+".amazonaws.com"))
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

func (s *Server) proxy(counted bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, fmt.Sprint("read the request: ", err), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.mu.Lock()
		defer s.mu.Unlock()
		form, err := url.ParseQuery(string(body))
		if err == nil {
			s.log = append(s.log, form)
			if counted {
				s.calls[form.Get("Action")]++
			}
		}
		// moto answers this with a 500, which an SDK retries. Say what a region without it says.
		if form.Get("Action") == "DescribeInstanceTopology" {
			http.Error(w, "<Response><Errors><Error><Code>UnsupportedOperation</Code></Error></Errors></Response>",
				http.StatusBadRequest)
			return
		}
		s.moto.ServeHTTP(w, r)
	}
}

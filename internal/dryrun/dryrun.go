// Package dryrun makes API clients whose writes succeed and change nothing. The API
// server checks and answers each write as usual, but does not store it.
package dryrun

import (
	"context"
	"fmt"
	"net/http"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/klog/v2"
)

var (
	// The API server passes these requests on, to something that knows no dry run.
	stream = regexp.MustCompile(`/api/v1/namespaces/[^/]+/pods/[^/]+/(exec|attach|portforward)/?$`)
	proxy  = regexp.MustCompile(`/api/v1/(nodes|namespaces/[^/]+/(pods|services))/[^/]+/proxy(/|$)`)
	// Issuing a token stores nothing, and whoever asks needs a real one.
	token = regexp.MustCompile(`/api/v1/namespaces/[^/]+/serviceaccounts/[^/]+/token$`)
)

type exemptKey struct{}

// Exempt returns a context whose requests are sent as they are.
func Exempt(ctx context.Context) context.Context { return context.WithValue(ctx, exemptKey{}, true) }

// Transport is for [rest.Config.Wrap]. Wrapping twice does no harm.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

var _ utilnet.RoundTripperWrapper = transport{}

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	path := req.URL.Path
	reads := (req.Method == http.MethodGet || req.Method == http.MethodHead) && req.Header.Get("Upgrade") == ""
	switch {
	case stream.MatchString(path), proxy.MatchString(path) && !reads:
		closeBody(req)
		return nil, fmt.Errorf("%s %s is not sent in a dry run, since it could change something", req.Method, path)
	case reads, token.MatchString(path), req.Context().Value(exemptKey{}) != nil:
		return t.next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	query := req.URL.Query()
	query.Set("dryRun", metav1.DryRunAll)
	req.URL.RawQuery = query.Encode()
	if req.Method == http.MethodDelete {
		// The API server ignores the query's options if the body has any.
		closeBody(req)
		req.Body, req.GetBody, req.ContentLength = nil, nil, 0
	}
	return t.next.RoundTrip(req)
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close() // It was never read.
	}
}

// ClientBuilder gives out the REST configs of another builder with [Transport]
// added, and clients made from those.
type ClientBuilder struct {
	From k8scloud.ControllerClientBuilder
}

// Config returns a config whose clients change nothing.
func (b ClientBuilder) Config(name string) (*rest.Config, error) {
	config, err := b.From.Config(name)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Wrap(Transport)
	return config, nil
}

// Client returns a client that changes nothing.
func (b ClientBuilder) Client(name string) (kubernetes.Interface, error) {
	config, err := b.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// ConfigOrDie is Config, and ends the process on an error.
func (b ClientBuilder) ConfigOrDie(name string) *rest.Config { return orDie(b.Config(name)) }

// ClientOrDie is Client, and ends the process on an error.
func (b ClientBuilder) ClientOrDie(name string) kubernetes.Interface { return orDie(b.Client(name)) }

func orDie[T any](built T, err error) T {
	if err != nil {
		klog.Background().Error(err, "Cannot build a client for a dry run")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
	return built
}

package command

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// connection is the way to one API server.
type connection struct {
	client kubernetes.Interface
	// context is the kubeconfig's, or empty in a Pod.
	context string
	// ahead is how far the server's clock is ahead of ours, in nanoseconds.
	ahead atomic.Int64
}

// connect finds the cluster as kubectl does, and sends nothing yet.
func connect(kubeconfig, context string) (*connection, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // They would copy a file.
	rules.WarnIfAllMissing = false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it is missing, or has no current context; set --kubeconfig, KUBECONFIG or --context")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	raw, _ := loader.RawConfig() // It has just loaded.
	c := &connection{context: cmp.Or(context, raw.CurrentContext)}

	config.QPS = -1 // Requests go one at a time.
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, c} })
	if c.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("use the kubeconfig: %w", err)
	}
	return c, nil
}

// now returns the server's time, so that a wrong clock here silences no Node.
func (c *connection) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

// clockReader reads the server's clock off its replies.
type clockReader struct {
	next       http.RoundTripper
	connection *connection
}

func (r clockReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		r.connection.ahead.Store(int64(time.Until(date)))
	}
	return response, nil
}

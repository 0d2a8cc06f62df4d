package inspectcmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/dryrun"
)

// connection is the way to one API server.
type connection struct {
	client kubernetes.Interface
	// config is for the provider. Its clients change nothing.
	config *rest.Config
	// context is the kubeconfig's, or empty in a Pod.
	context string
	// ahead is how far the server's clock is ahead of ours, in nanoseconds.
	ahead atomic.Int64
}

// loadKubeconfig finds the cluster as kubectl does. It also returns the context that it used.
func loadKubeconfig(kubeconfig, context string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // They would copy a file.
	rules.WarnIfAllMissing = false
	if rules.ExplicitPath = kubeconfig; kubeconfig != "" {
		rules.Precedence = nil
	}
	var files cli.Kubeconfigs
	defer files.Release()
	err := files.Check(&rules.ExplicitPath)
	for i := 0; err == nil && i < len(rules.Precedence); i++ {
		err = files.Check(&rules.Precedence[i])
	}
	if err != nil {
		return nil, "", err
	}

	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, "", err
	}
	context = cmp.Or(context, raw.CurrentContext)
	if chosen := raw.Contexts[context]; chosen != nil {
		var named []string
		if cluster := raw.Clusters[chosen.Cluster]; cluster != nil {
			named = append(named, cluster.CertificateAuthority)
		}
		if user := raw.AuthInfos[chosen.AuthInfo]; user != nil {
			named = append(named, user.ClientCertificate, user.ClientKey, user.TokenFile)
		}
		if err := cli.CheckCredentials(named...); err != nil {
			return nil, "", err
		}
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it is missing, or has no current context; set --kubeconfig, KUBECONFIG or --context")
	}
	return config, context, err
}

// connect sends nothing yet.
func connect(kubeconfig, context string) (*connection, error) {
	config, context, err := loadKubeconfig(kubeconfig, context)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.Wrap(dryrun.Transport)
	c := &connection{context: context, config: rest.CopyConfig(config)}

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

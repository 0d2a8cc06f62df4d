package cloudnode

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// defaultWriters is enough to use a client's whole rate, and few enough that a
	// write does not grow stale while it waits for its turn.
	defaultWriters = 16
	// apiTimeout is the deadline of a request to the API server.
	apiTimeout = 30 * time.Second
	// forgetAfter is how long a Node that needs nothing more is remembered, in case
	// someone reverts what was written to it.
	forgetAfter = time.Minute
)

// deps is what both controllers work with.
type deps struct {
	client kubernetes.Interface
	nodes  informer.Cache[*v1.Node]
	cloud  cloudprovider.CloudProvider
}

func newDeps(
	client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider,
	r prometheus.Registerer,
) (deps, error) {
	if client == nil || nodes == nil {
		return deps{}, errors.New("the client or the Node informer is nil; pass both")
	}
	cloud, err := cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: r})
	return deps{client: client, nodes: informer.CacheOf[*v1.Node](nodes.Informer()), cloud: cloud}, err
}

// runAll returns once all the loops have.
func runAll(ctx context.Context, loops ...func(context.Context)) {
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// identity tells a Node, and its machine, from a namesake.
type identity struct {
	uid        types.UID
	providerID string
}

func identityOf(node *v1.Node) identity { return identity{node.UID, node.Spec.ProviderID} }

func isReady(node *v1.Node) bool { return nodes.Readiness(node) == v1.ConditionTrue }

func isUninitialized(node *v1.Node) bool {
	return nodes.Taint(node, cloudproviderapi.TaintExternalCloudProvider) != nil
}

package cloudnode

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// defaultWriters is enough to use a client's whole rate, and few enough that a
// write does not grow stale while it waits for its turn.
const defaultWriters = 16

// deps is what both controllers work with.
type deps struct {
	client   kubernetes.Interface
	informer informer.Cache[*v1.Node]
	lister   corelisters.NodeLister
	provider string
	cloud    cloudprovider.Capabilities
}

func newDeps(client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, r prometheus.Registerer) (deps, error) {
	if client == nil || nodes == nil {
		return deps{}, errors.New("the client or the Node informer is nil; pass both")
	}
	cloud, err := cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: r})
	if err != nil {
		return deps{}, err
	}
	return deps{
		client: client, provider: cloud.Name(), cloud: cloud.Capabilities(),
		informer: informer.CacheOf[*v1.Node](nodes.Informer()), lister: nodes.Lister(),
	}, nil
}

// cached returns the informer's Node of that name, or nil.
func (d deps) cached(name string) *v1.Node {
	node, _ := d.lister.Get(name) // Its only error is "not found".
	return node
}

// spoilsBatch reports whether a Node should be asked about alone after its latest
// failures in a row, since it or another may be what fails their shared call. They
// back off in step, so they would otherwise share it for ever. An outage looks
// the same and makes it costly, so only a deadline is believed at once.
func spoilsBatch(err error, failures int) bool {
	const aloneEvery = 5
	if err == nil || errors.Is(err, cloudprovider.ErrThrottled) || errors.Is(err, cloudprovider.ErrDenied) {
		return false
	}
	return errors.Is(err, context.DeadlineExceeded) || failures%aloneEvery == 0
}

func isReady(node *v1.Node) bool { return nodes.Readiness(node) == v1.ConditionTrue }

func isUninitialized(node *v1.Node) bool {
	return nodes.Taint(node, cloudproviderapi.TaintExternalCloudProvider) != nil
}

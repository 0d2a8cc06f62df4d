package nodelifecycle

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// component is the source of the controller's Events.
const component = "node-health-controller"

// Controller turns silent Nodes Unknown, each at its own deadline.
type Controller struct {
	client  kubernetes.Interface
	nodes   informer.Cache[*v1.Node]
	opts    Options
	metrics *collectors
}

// New returns a controller, and starts nothing. The caller starts the Node
// informer, before or after [Controller.Run].
func New(client kubernetes.Interface, nodes coreinformers.NodeInformer, opts Options) (*Controller, error) {
	if client == nil || nodes == nil {
		return nil, errors.New("the client or the Node informer is nil; pass both")
	}
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	if opts.Cloud != nil {
		cloud, err := cloudprovider.Wrap(opts.Cloud, cloudprovider.WrapOptions{Registerer: opts.Registerer})
		if err != nil {
			return nil, err
		}
		if cloud.Capabilities().Instances == nil {
			return nil, fmt.Errorf("provider %q lacks the Instances capability; leave the option Cloud nil: %w",
				cloud.Name(), errors.ErrUnsupported)
		}
		opts.Cloud = cloud
	}
	metrics, err := newCollectors(opts)
	if err != nil {
		return nil, err
	}
	cache := informer.CacheOf[*v1.Node](nodes.Informer())
	return &Controller{client: client, nodes: cache, opts: opts, metrics: metrics}, nil
}

// Run watches Nodes until ctx is done, and returns nil once every goroutine has
// ended. Each Node starts with a whole grace period.
//
// If the client lacks a permission, Run changes nothing and returns an error
// that names each missing RBAC rule.
func (c *Controller) Run(ctx context.Context) error {
	err := access.Check(ctx, c.rules()...)
	if err == nil {
		recorder, stop := events.Start(ctx, events.Config{
			Recorder: c.opts.Recorder, Client: c.client, Component: component, DryRun: c.opts.DryRun,
		})
		defer stop()
		err = newMonitor(ctx, c, recorder).run(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("node health cannot start: %w", err)
	}
	return nil
}

// rules leaves out the Node informer's, which may run on other credentials.
func (c *Controller) rules() []access.Rule {
	nodes, pods := c.client.CoreV1().Nodes(), c.client.CoreV1().Pods(metav1.NamespaceDefault)
	rules := append(access.LeaseRules(c.client), access.PodRules(c.client)...)
	rules = append(rules, access.Get("nodes", nodes.Get))
	if c.opts.DryRun {
		return rules
	}
	rules = append(rules, access.Patch("nodes", nodes.Patch, "status"), access.Patch("pods", pods.Patch, "status"))
	if c.opts.ManageTaints {
		rules = append(rules, access.Patch("nodes", nodes.Patch))
	}
	return rules
}

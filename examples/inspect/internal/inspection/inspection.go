// Package inspection reads a cluster and its cloud once, and asks the controllers'
// own pure functions what they would do.
package inspection

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
)

// Options are the controllers' own, as the manager would set them, and a few more.
type Options struct {
	// Routes without ClusterCIDRs leaves the routes out.
	Routes    routes.Options
	Health    nodelifecycle.Options
	Lifecycle cloudnode.LifecycleOptions
	// ExcludeNodes applies to every controller. Nil or empty excludes none.
	ExcludeNodes labels.Selector
	// RouteQuota, unless zero, takes the place of the provider's usual quota.
	RouteQuota int
	// Now tells the API server's time.
	Now func() time.Time
	// Prepare, unless nil, sees the Nodes before the cloud is asked about them.
	Prepare func(cloudprovider.CloudProvider, []*v1.Node)
}

// Validate returns the error that the controllers would give for the options.
func (o Options) Validate() error {
	if len(o.Routes.ClusterCIDRs) > 0 {
		if _, err := routes.Plan(nil, nil, o.Routes); err != nil {
			return err
		}
	}
	_, err := cloudnode.PlanLifecycle("", nil, o.Lifecycle, time.Time{})
	return err
}

// inspection is one look at a cluster and its cloud.
type inspection struct {
	opts   Options
	client kubernetes.Interface
	cloud  cloudprovider.CloudProvider
	report Report

	// now is when the Leases were read, so that a slow cloud ages no heartbeat.
	now time.Time
	// nodes is in order of name.
	nodes  []*subject
	byName map[string]*subject
}

// subject is a Node, what is known about it, and what is reported.
type subject struct {
	cloudnode.Observation
	excluded bool
	// silence is nil if the Leases could not be read.
	silence *time.Duration
	entry   Node
}

// Run only lists and looks up. It reports whatever it could not read as a doubt,
// and goes on with the rest.
func Run(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts Options) Report {
	in := &inspection{opts: opts, client: client, report: Report{}.filled()}
	in.opts.Routes.ExcludeNodes, in.opts.Health.ExcludeNodes, in.opts.Lifecycle.ExcludeNodes = opts.ExcludeNodes, opts.ExcludeNodes, opts.ExcludeNodes
	if regional, ok := cloud.(interface{ Region() string }); ok {
		in.report.Region = regional.Region()
	}
	in.doubt(in.run(ctx, cloud))
	if len(in.report.Doubts) > 0 {
		in.doubt(context.Cause(ctx))
	}
	for _, s := range in.nodes {
		in.report.Nodes = append(in.report.Nodes, s.finish())
	}
	return in.report.concluded()
}

// run returns an error only if nothing can be said.
func (in *inspection) run(ctx context.Context, cloud cloudprovider.CloudProvider) (err error) {
	if in.cloud, err = cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{}); err != nil {
		return err
	}
	if err := in.readNodes(ctx); err != nil {
		return err
	}
	in.doubt(in.readHeartbeats(ctx))
	in.doubt(in.inspectVolumes(ctx))
	in.doubt(in.inspectServices(ctx))
	if in.opts.Prepare != nil {
		in.opts.Prepare(cloud, objectsOf(in.nodes))
	}
	if in.cloud.Capabilities().Instances != nil {
		in.opts.Health.Cloud = in.cloud
		in.lookUpInstances(ctx)
		in.doubt(in.planLifecycle(ctx))
	}
	in.evaluateHealth()
	in.planInitialization(ctx)
	// Routes come last: a provider names their targets from the lookups.
	in.doubt(in.inspectRoutes(ctx))
	return nil
}

// doubt notes an error, if there is one. It concerns the given Nodes, or else all.
func (in *inspection) doubt(err error, about ...*subject) {
	if err == nil {
		return
	}
	d := doubtOf(err)
	for _, s := range about {
		d.Nodes = append(d.Nodes, s.Node.Name)
	}
	in.report.Doubts = append(in.report.Doubts, d)
}

// where returns the Nodes that pass a test.
func (in *inspection) where(test func(*subject) bool) (passed []*subject) {
	for _, s := range in.nodes {
		if test(s) {
			passed = append(passed, s)
		}
	}
	return passed
}

func objectsOf(subjects []*subject) []*v1.Node {
	objects := make([]*v1.Node, len(subjects))
	for i, s := range subjects {
		objects[i] = s.Node
	}
	return objects
}

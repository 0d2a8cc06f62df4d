// Package inspect compares a cluster with its cloud, and reports what ccmkit's
// controllers would do about each Node and why. It works with any provider, writes
// nothing, and needs no manager to be running.
//
// It reads the cluster and the cloud once, and asks the controllers' own pure
// functions. For the same as a subcommand of a manager, see ccm.NewInspectCommand.
package inspect

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
)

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
	// findings become the entry's steps.
	findings []finding
}

// Run inspects a cluster. It only lists objects and asks the cloud. For a provider that
// was written for k8s.io/cloud-provider, pass what upstream.From returns.
//
// Its only errors are invalid arguments. Whatever it cannot read, or cannot read before
// ctx ends, becomes one of [Report.Doubts], and it goes on with the rest.
func Run(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts Options) (Report, error) {
	if client == nil {
		return Report{}, errors.New("the client is nil; pass one, such as fake.NewCluster()")
	}
	cloud, err := cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{})
	if err := errors.Join(err, opts.Validate()); err != nil {
		return Report{}, err
	}
	in := &inspection{
		opts:   opts.withDefaults(),
		client: client,
		cloud:  cloud,
		report: Report{Region: cloud.Capabilities().Region},
	}
	in.doubt(in.run(ctx))
	if len(in.report.Doubts) > 0 {
		in.doubt(context.Cause(ctx))
	}
	for _, s := range in.nodes {
		in.report.Nodes = append(in.report.Nodes, s.finish())
	}
	return in.report.filled().concluded(), nil
}

// run returns an error only if nothing can be said.
func (in *inspection) run(ctx context.Context) error {
	if err := in.readNodes(ctx); err != nil {
		return err
	}
	in.doubt(in.readHeartbeats(ctx))
	in.doubt(in.inspectVolumes(ctx))
	in.doubt(in.inspectServices(ctx))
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

// Package providertest checks that a cloud provider keeps the contract of
// package cloudprovider, which the controllers' safety rests on.
//
// Call [Check] from a test, with a [Harness] that acts on the cloud behind the
// provider. That may be an emulator, or an account that holds nothing of value:
// the checks launch, stop and terminate machines, and create and delete routes and
// load balancers.
//
// For a provider that was written for k8s.io/cloud-provider, check the result of
// upstream.From. The report then ends with the ccm.Options that suit it.
package providertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/adapted"
)

// Harness lets the checks act on the cloud behind a provider. Its functions are
// called one at a time, and each returns once the cloud has done what it asks.
// The checks that need an optional function are skipped if it is nil, and the report
// names it.
type Harness struct {
	// Launch starts a new machine in the cluster, and returns its Node with a
	// name, a provider ID and any addresses. It is required for every capability
	// but Resources.
	Launch func(ctx context.Context) (*v1.Node, error)
	// Terminate ends a machine for good. It is required with Launch.
	Terminate func(ctx context.Context, node *v1.Node) error
	// LaunchEphemeral is like Launch, for a machine that a stop would destroy or
	// wipe. It is optional, and only the checks of Power use it.
	LaunchEphemeral func(ctx context.Context) (*v1.Node, error)
	// Stop powers a machine off. It is optional.
	Stop func(ctx context.Context, node *v1.Node) error
	// Start powers a stopped machine on. It is optional.
	Start func(ctx context.Context, node *v1.Node) error
	// BeginStop leaves a machine in the middle of stopping. It is optional. If the
	// cloud has no such state, it returns [errors.ErrUnsupported].
	BeginStop func(ctx context.Context, node *v1.Node) error
	// Suspend puts a machine to sleep with its memory. It is optional. If no machine
	// of the cloud can be suspended, it returns [errors.ErrUnsupported].
	Suspend func(ctx context.Context, node *v1.Node) error
	// Refuse makes the cloud answer every request with its own error of a kind,
	// until restore is called. The kind is [cloudprovider.ErrThrottled],
	// [cloudprovider.ErrDenied], or nil for an internal error. It is optional.
	// Here and in Hang, restore may be called while a request is under way.
	Refuse func(kind error) (restore func())
	// Hang makes the cloud leave every request unanswered, until restore is
	// called. It is optional.
	Hang func() (restore func())
	// CountRequests returns how many requests the provider has sent so far, refused ones
	// too, by any name that tells their sorts apart, such as "GET /servers". It is
	// optional. Without it, retries are found by counting the HTTP requests that carry
	// a call's context, or else by time, and both need Refuse.
	CountRequests func() map[string]int
	// CreateDisk makes a disk that one instance can hold, in the machines' zone.
	// It is optional, and every check of Disks needs it.
	CreateDisk func(ctx context.Context) (cloudprovider.DiskID, error)
	// DeleteDisk deletes a disk that is free. It is required with CreateDisk.
	DeleteDisk func(ctx context.Context, id cloudprovider.DiskID) error
	// CreateResource makes a resource, and returns how the provider refers to it.
	// For one that it cannot make, it returns [errors.ErrUnsupported]. It is
	// optional, and every check of Resources needs it.
	CreateResource func(ctx context.Context, spec ResourceSpec) (cloudprovider.ResourceRef, error)
	// RemoveResource removes what CreateResource made, which may be gone already.
	// It is required with CreateResource.
	RemoveResource func(ctx context.Context, ref cloudprovider.ResourceRef) error
	// CreateProtectedResource, unless nil, is CreateResource with the cloud's
	// deletion protection turned on. RemoveResource must remove that too.
	CreateProtectedResource func(ctx context.Context, spec ResourceSpec) (cloudprovider.ResourceRef, error)
	// PrepareService edits a Service before it gets a load balancer, such as to add
	// the annotations that the provider needs. It is optional.
	PrepareService func(service *v1.Service)
	// HalfBuildLoadBalancer makes some parts of a Service's load balancer, as a
	// create that failed midway would. It is optional.
	HalfBuildLoadBalancer func(ctx context.Context, service *v1.Service) error
	// CountLoadBalancerParts returns how many things the cloud holds for a Service's
	// load balancer. It is optional. Without it, only GetLoadBalancer is asked.
	CountLoadBalancerParts func(ctx context.Context, service *v1.Service) (int, error)

	// ClusterName is the cluster that the machines belong to. Empty means
	// "providertest".
	ClusterName string
	// ClusterCIDRs are one range for each IP family that the provider routes.
	// The checks take 32 small Pod CIDRs from the start of each, which must have
	// no routes. Empty means 10.244.0.0/16.
	ClusterCIDRs []netip.Prefix
	// Patience is how long an answer may lag behind a change, and how long a
	// call may outlast its context. Zero means 30 seconds.
	Patience time.Duration
	// ErrorsLackKinds accepts an error of no kind wherever the contract names
	// one, as from a provider behind an adapter. A wrong kind still fails.
	ErrorsLackKinds bool
	// Report receives a line for each check as it ends. In a test, pass t.Output().
	// Nil means standard error. The text is for people, and may change.
	Report io.Writer
}

// Check runs the contract of each capability that the provider has, and returns
// an error that lists every breach with its remedy. It removes what it created.
// It works in real time and in testing/synctest.
//
// It also reports each check: that it passed, failed, warned or was skipped, and why.
// Only a failure is a breach, so read the report. For a test that passes, go test shows
// it with -v. See [Harness.Report].
//
// Later releases may check more of the contract.
func Check(ctx context.Context, provider cloudprovider.CloudProvider, h Harness) error {
	if provider == nil {
		return errors.New("the provider is nil")
	}
	caps := provider.Capabilities()
	h.ClusterName = cmp.Or(h.ClusterName, "providertest")
	h.Patience = cmp.Or(h.Patience, 30*time.Second)
	if len(h.ClusterCIDRs) == 0 {
		h.ClusterCIDRs = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	}
	if err := errors.Join(validateProvider(provider), h.validate(caps)); err != nil {
		return err
	}
	if h.Report == nil {
		h.Report = os.Stderr
	}
	s := newSuite(provider, h)
	fmt.Fprintf(h.Report, "Conformance of the provider %q:\n", provider.Name())
	breaches := s.runAll(ctx, &report{out: h.Report})
	if s.origin != nil && ctx.Err() == nil {
		s.advise(h.Report, provider.Name())
	}
	return breaches
}

// wrapper is the result of cloudprovider.Wrap.
type wrapper interface {
	InnerCapabilities() cloudprovider.Capabilities
}

func newSuite(provider cloudprovider.CloudProvider, h Harness) *suite {
	s := &suite{Harness: h, caps: provider.Capabilities(), seen: newObservations()}
	s.unwrapped = s.caps
	if wrapped, ok := provider.(wrapper); ok {
		s.unwrapped = wrapped.InnerCapabilities()
	}
	// Load balancers come last, since a ccmkit provider may have upstream's kind.
	first := cmp.Or[any](s.unwrapped.Instances, s.unwrapped.Routes, s.unwrapped.Metadata, s.unwrapped.LoadBalancers)
	if capability, ok := first.(adapted.Capability); ok {
		s.origin = new(capability.Origin())
	}
	return s
}

func validateProvider(provider cloudprovider.CloudProvider) error {
	switch caps := provider.Capabilities(); {
	case provider.Name() == "":
		return errors.New(`the provider's Name is empty; return a short name, such as "aws"`)
	case caps.MaxBatch < 0:
		return fmt.Errorf("the provider's MaxBatch is %d; use a positive number, or zero for the default",
			caps.MaxBatch)
	case caps.Power != nil && caps.Instances == nil:
		return errors.New("the provider has Power and no Instances; " +
			"add Instances, which alone can say that a machine has stopped")
	case !needsMachines(caps) && caps.Resources == nil:
		return errors.New("the provider has no capability; set at least one field of Capabilities")
	}
	return nil
}

func needsMachines(caps cloudprovider.Capabilities) bool {
	return caps.LoadBalancers != nil || caps.Routes != nil || caps.Instances != nil ||
		caps.Metadata != nil || caps.Disks != nil
}

func (h Harness) validate(caps cloudprovider.Capabilities) error {
	if needsMachines(caps) && (h.Launch == nil || h.Terminate == nil) {
		return errors.New("the checks need machines; set Harness.Launch and Harness.Terminate")
	}
	if h.CreateDisk != nil && h.DeleteDisk == nil {
		return errors.New("the checks would leave disks behind; set Harness.DeleteDisk")
	}
	if caps.Resources != nil && h.CreateResource != nil && h.RemoveResource == nil {
		return errors.New("the checks would leave resources behind; set Harness.RemoveResource")
	}
	if h.Patience < 0 {
		return fmt.Errorf("the harness's Patience is %v; use a positive duration, or zero for the default", h.Patience)
	}
	for _, cidr := range h.ClusterCIDRs {
		if !cidr.IsValid() || cidr.Bits() > podCIDRBits(cidr)-podCIDRIndexBits {
			return fmt.Errorf("the harness's cluster CIDR %s has no room for the checks; "+
				"use a /19 or wider for IPv4, and a /59 or wider for IPv6", cidr)
		}
	}
	return nil
}

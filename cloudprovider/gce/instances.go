package gce

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/batch"
)

const (
	// Calls about one instance each wait this long for company. The limiter starts
	// them 20 ms apart.
	lookupQuiet = 50 * time.Millisecond
	lookupLimit = 500 * time.Millisecond
	// A new route waits longer, to bridge the gaps between Nodes that join one by
	// one. Nothing above the provider batches routes.
	nextHopQuiet = 250 * time.Millisecond
	nextHopLimit = time.Second

	// instanceFields leaves out the metadata, which can hold large startup scripts.
	instanceFields = "selfLink,status,labels,machineType,canIpForward,networkInterfaces,disks(source,deviceName,mode)"
)

// gatherer makes one request for single instances that are sought close together.
type gatherer = batch.Batcher[ref, sighting[compute.Instance]]

func (p *Provider) newGatherer(quiet, limit time.Duration) *gatherer {
	return batch.New(batch.Options{MaxSize: maxNames, Quiet: quiet, MaxWait: limit},
		func(ctx context.Context, refs []ref) ([]sighting[compute.Instance], error) {
			return p.instanceCatalog().find(ctx, refs), nil
		})
}

func (p *Provider) instanceCatalog() catalog[compute.Instance] {
	return catalog[compute.Instance]{list: p.listInstances, get: p.getInstance}
}

func (p *Provider) listInstances(ctx context.Context, project, filter string) (map[ref]*compute.Instance, gaps, error) {
	call := p.api.Instances.AggregatedList(project).Filter(filter).
		Fields(pageFields + ",items/*/instances(" + instanceFields + ")")
	found, missed, err := collect[compute.Instance](ctx, call)
	if err != nil {
		return nil, nil, fmt.Errorf("list instances: %w", classifyListing(err, "compute.instances.list"))
	}
	return found, missed, nil
}

func (p *Provider) getInstance(ctx context.Context, r ref) (*compute.Instance, error) {
	instance, err := p.api.Instances.Get(r.project, r.location, r.name).Fields(instanceFields).Context(ctx).Do()
	if err != nil {
		return nil, fmt.Errorf("get instance %s: %w", r.name, classify(err, "compute.instances.get"))
	}
	return instance, nil
}

// machine is what became of the instance behind a Node. With no instance, no
// error and no reason to call it foreign, it is gone.
type machine struct {
	ref      ref
	instance *compute.Instance
	// foreign says why the Node is not ours.
	foreign string
	err     error
}

// locate finds the instance of each Node, by its provider ID or else its name.
func (p *Provider) locate(ctx context.Context, singles *gatherer, nodes []cloudprovider.RouteTarget) ([]machine, error) {
	h, err := p.home(ctx)
	if err != nil {
		return nil, err
	}
	machines := make([]machine, len(nodes))
	var refs []ref
	for i, node := range nodes {
		if machines[i] = p.identify(h, node); machines[i].foreign == "" {
			refs = append(refs, machines[i].ref)
		}
	}
	sightings, err := p.findInstances(ctx, singles, refs)
	if err != nil {
		return nil, err
	}
	for i := range machines {
		if machines[i].foreign == "" {
			machines[i], sightings = p.choose(machines[i].ref, nodes[i].NodeName, sightings[0]), sightings[1:]
		}
	}
	return machines, nil
}

func (p *Provider) findInstances(ctx context.Context, singles *gatherer, refs []ref) ([]sighting[compute.Instance], error) {
	if len(refs) != 1 {
		return p.instanceCatalog().find(ctx, refs), nil
	}
	answer, err := singles.Do(ctx, refs[0])
	return []sighting[compute.Instance]{answer}, err
}

// identify says which instance to ask about, or why none.
func (p *Provider) identify(h *home, node cloudprovider.RouteTarget) machine {
	if node.ProviderID == "" {
		if name := instanceName(node.NodeName); nameSyntax.MatchString(name) {
			return machine{ref: instanceRef(h.project, "", name)}
		}
		return machine{foreign: "no instance can have the Node's name"}
	}
	switch r, ok := parseProviderID(node.ProviderID); {
	case !ok:
		return machine{foreign: "the provider ID is not gce://PROJECT/ZONE/NAME"}
	case r.project != h.project && r.project != p.opts.Project:
		return machine{foreign: fmt.Sprintf("the instance is in project %s, not %s", r.project, h.project)}
	case p.opts.Zone != "" && regionOf(r.location) != regionOf(p.opts.Zone):
		return machine{foreign: fmt.Sprintf("the instance is in region %s, not %s", regionOf(r.location), regionOf(p.opts.Zone))}
	default:
		return machine{ref: instanceRef(h.project, r.location, r.name)}
	}
}

// choose picks the Node's instance among those of its name.
func (p *Provider) choose(asked ref, nodeName string, s sighting[compute.Instance]) machine {
	if s.err != nil || len(s.matches) == 0 {
		return machine{ref: asked, err: s.err}
	}
	candidates := slices.Collect(maps.Keys(s.matches))
	if asked.isVague() {
		candidates = slices.DeleteFunc(candidates, func(r ref) bool { return !p.mayHost(r.location, nodeName) })
	}
	switch len(candidates) {
	case 0:
		return machine{foreign: "an instance of that name is outside the cluster's zones; check local-zone and multizone"}
	case 1:
		return machine{ref: candidates[0], instance: s.matches[candidates[0]]}
	default:
		return machine{
			err: invalidf("%d zones have an instance named %s; give the kubelet --provider-id", len(candidates), asked.name),
		}
	}
}

// mayHost reports whether a Node that has no provider ID can be in a zone.
func (p *Provider) mayHost(zone, nodeName string) bool {
	// Zonal DNS names are NAME.ZONE.c.PROJECT.internal.
	if labels := strings.Split(nodeName, "."); len(labels) > 3 && labels[2] == "c" && isZone(labels[1]) && labels[1] != zone {
		return false
	}
	return p.opts.Zone == "" || zone == p.opts.Zone || p.opts.Multizone && regionOf(zone) == regionOf(p.opts.Zone)
}

func (m machine) status() cloudprovider.InstanceStatus {
	switch {
	case m.err != nil:
		return cloudprovider.InstanceStatus{Err: m.err}
	case m.foreign != "":
		return cloudprovider.InstanceStatus{State: cloudprovider.InstanceForeign, Detail: m.foreign}
	case m.instance == nil:
		return cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Detail: "not found"}
	}
	status := cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped, Detail: m.instance.Status}
	switch m.instance.Status {
	case "TERMINATED", "STOPPED":
	case "SUSPENDED":
		status.MayResume = true
	default:
		// That includes REPAIRING: the host may be alive, and the VM back at any moment.
		status.State = cloudprovider.InstancePresent
	}
	return status
}

package model_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const routeWriteTakes = time.Second

// hop is where a route leads.
type hop struct {
	slot *slot
	// id is the machine's, which a namesake does not share.
	id        string
	addresses []v1.NodeAddress
}

// routeTable has the routes by their destinations.
type routeTable = map[string]hop

var errLocked = errors.New("the network is locked")

func (p *vendorProvider) ListRoutes(ctx context.Context, _ string) (listed []*k8scloud.Route, err error) {
	if err := p.call(ctx, 200*time.Millisecond, &p.calls.listings); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listed = true
	p.trace("ListRoutes")
	for _, destination := range slices.Sorted(maps.Keys(p.routes)) {
		to := p.routes[destination]
		route := &k8scloud.Route{
			Name: destination, DestinationCIDR: destination, TargetNode: types.NodeName(to.slot.name),
		}
		if p.plot.quirks[followsAddresses] {
			route.EnableNodeAddresses, route.TargetNodeAddresses = true, to.addresses
		}
		runs := to.id == to.slot.server.id && to.slot.server.power == running
		node := p.node(to.slot.name)
		if p.shows(listsBlackholes, !runs) {
			route.Blackhole, route.TargetNode = true, ""
		} else if p.shows(routesByNode, runs && (node == nil || node.Spec.ProviderID != to.id)) {
			err = fmt.Errorf("the machine %s is no Node", to.id)
		}
		listed = append(listed, route)
	}
	if p.noteRouteCall(&p.listings, err); err != nil {
		return nil, err
	}
	return listed, nil
}

func (p *vendorProvider) CreateRoute(ctx context.Context, _, _ string, route *k8scloud.Route) error {
	slot := p.slotNamed(string(route.TargetNode))
	return p.write(ctx, "CreateRoute", route, slot, routeWriteTakes, func(table routeTable) error {
		node := p.node(slot.name)
		switch {
		case p.shows(needsListing, true) && !p.listed:
			p.t.Error("a create came before any listing")
		case slot.server.power == absent:
			return errors.New("no such machine")
		case p.shows(routesByNode, node == nil || node.Spec.ProviderID != slot.server.id):
			return errors.New("the Node does not have the machine's provider ID")
		case p.shows(followsAddresses, internalIP(route.TargetNodeAddresses) == ""):
			return errors.New("the Node has no address")
		}
		table[route.DestinationCIDR] = hop{slot, slot.server.id, route.TargetNodeAddresses}
		return nil
	})
}

func (p *vendorProvider) DeleteRoute(ctx context.Context, _ string, route *k8scloud.Route) error {
	var to hop
	p.locked(func() { to = p.routes[route.DestinationCIDR] })
	// A delete that begins with a create ends first, so that runs do not differ by chance.
	return p.write(ctx, "DeleteRoute", route, to.slot, routeWriteTakes*9/10, func(table routeTable) error {
		maps.DeleteFunc(table, func(destination string, other hop) bool {
			sameName := other.slot.name == string(route.TargetNode)
			return destination == route.DestinationCIDR || p.shows(deletesByName, sameName)
		})
		return nil
	})
}

// write is one call of the provider, which may be several of the cloud.
func (p *vendorProvider) write(
	ctx context.Context, method string, route *k8scloud.Route, about *slot, takes time.Duration,
	edit func(routeTable) error,
) error {
	began := time.Now()
	p.locked(func() { p.inFlight++ })
	defer p.locked(func() { p.inFlight-- })
	err := p.writeOnce(ctx, takes, edit)
	for retry := 0; retry < 5 && p.shows(retriesItself, errors.Is(err, errLocked)); retry++ {
		timing.Sleep(ctx, time.Second<<retry)
		err = p.writeOnce(ctx, takes, edit)
	}
	if about != nil {
		p.trace(method, about.name, "took", time.Since(began), err)
		p.locked(func() {
			run := cmp.Or(about.writes[route.DestinationCIDR], &failures{})
			about.writes[route.DestinationCIDR] = run
			if p.noteRouteCall(run, err); err == nil {
				about.writtenAt = time.Now()
			}
		})
	}
	return err
}

func (p *vendorProvider) writeOnce(ctx context.Context, takes time.Duration, edit func(routeTable) error) error {
	var locked bool
	var read routeTable
	p.locked(func() {
		if locked = p.shows(locksNetwork, p.writing > 0 || time.Now().Before(p.unlockedAt)); !locked {
			p.writing, read = p.writing+1, maps.Clone(p.routes)
		}
	})
	if locked {
		return errors.Join(errLocked, p.call(ctx, 100*time.Millisecond, &p.calls.writes))
	}
	err := p.call(ctx, takes, &p.calls.writes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writing--; err != nil {
		return err
	}
	sameMachine := func(a, b hop) bool { return a.id == b.id }
	if !p.shows(rewritesTable, !maps.EqualFunc(read, p.routes, sameMachine)) {
		return edit(p.routes)
	}
	if err = edit(read); err == nil {
		p.routes, p.lostWriteAt = read, time.Now()
	}
	return err
}

func (p *vendorProvider) noteRouteCall(run *failures, err error) {
	if run.note(err); err != nil && (p.plot.quirks[watchGate] || time.Since(run.first) < listingPeriod) {
		p.calls.earlyFailures++
	}
}

func internalIP(addresses []v1.NodeAddress) string {
	for _, a := range addresses {
		if a.Type == v1.NodeInternalIP {
			return a.Address
		}
	}
	return ""
}

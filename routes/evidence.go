package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// This process may have been frozen while a successor acted, and a stalled watch looks
// like a quiet one. So a write that can take a route away needs recent evidence. This
// file says which, and gets it.

const (
	// maxEvidenceAge is less than a successor waits for the leader's Lease, and more
	// than the manager's default period between listings.
	maxEvidenceAge = 12 * time.Second
	// minNodeReadGap spaces the lists of all Nodes.
	minNodeReadGap = time.Second
	// maxTrialAge leaves time for a listing that lags to settle the trial's create.
	maxTrialAge = 2 * listingLag
)

var errNodesInDoubt = errors.New("the API server has not confirmed the Nodes in the cache")

// need is what a destination's next write is waiting for.
type need uint8

const (
	// needsNoWrite means that there is no such write.
	needsNoWrite need = iota
	needsNothing
	needsListing
	needsNodes
	needsLookup
)

// reads dates the answers to one kind of request by when it began.
type reads struct {
	began time.Time
	// took is the last request's time, and usual the shorter of the last two. An answer is
	// always that old, so it is allowed for. A freeze prolongs only one request.
	took, usual time.Duration
}

func (r reads) after(began, now time.Time) reads {
	return reads{began: began, took: now.Sub(began), usual: min(now.Sub(began), r.took)}
}

func (r reads) isFresh(asOf, now time.Time) bool { return now.Sub(asOf) <= maxEvidenceAge+r.usual }

// cacheCheck is what is known of how current the table's Nodes are.
type cacheCheck struct {
	reads
	// asOf is a time up to which the table has every change, except to the disputed destinations.
	asOf     time.Time
	disputed map[netip.Prefix]bool
	// lacksDepartures means that the table has Nodes that the API server has not.
	lacksDepartures bool
	// triedAt is when the last list began, even if it failed.
	triedAt time.Time
	// awaited is a patch of ours. Once the watch brings it, it has brought all that was
	// before, so a busy controller needs no list.
	awaited patchedVersion
}

type patchedVersion struct {
	name, resourceVersion string
	sentAt                time.Time
}

// notePatch takes a version of a Node that a patch of ours has made.
func (t *table) notePatch(patched *v1.Node, sentAt time.Time) {
	if patched.ResourceVersion != "" && sentAt.Sub(t.cache.awaited.sentAt) > maxEvidenceAge {
		t.cache.awaited = patchedVersion{patched.Name, patched.ResourceVersion, sentAt}
	}
	if n := t.nodes[patched.Name]; n != nil {
		t.noteVersion(n.object)
	}
}

// noteVersion takes a version of a Node that the watch has brought.
func (t *table) noteVersion(object *v1.Node) {
	if c := &t.cache; c.awaited.name == object.Name && c.awaited.resourceVersion == object.ResourceVersion {
		c.asOf, c.awaited = timing.Later(c.asOf, c.awaited.sentAt), patchedVersion{}
	}
}

// evidenceNeeded says what is lacking for op to be sent now.
func (t *table) evidenceNeeded(d *destination, op operation, now time.Time) need {
	inDoubt := t.cache.disputed[d.prefix] || op.owner != nil && op.owner.missing
	nodesFresh := !inDoubt && t.cache.isFresh(t.cache.asOf, now)
	if op.create && len(d.routes) == 0 || op.repeat {
		// It can overwrite only a route that we do not know of.
		justSeen := !inDoubt && now.Sub(op.owner.seenAt) <= maxEvidenceAge
		justEmpty := !inDoubt && t.listing.isFresh(timing.Later(d.listedAt, t.emptyAsOf(d)), now)
		// Guard: a create that may overwrite rests on a recent look at its Node.
		if !justSeen && !justEmpty && !nodesFresh {
			return needsNodes
		}
		return needsNothing
	}

	// No Node can lose by the delete of a route that none claims, nor by that of a route
	// which has a handle of its own and whose Node we saw go.
	harmless := !op.create && d.formerTarget(op.route).witnessed && (op.route.UniqueHandle || !d.isClaimed() && d.retry == nil)
	// Guard: a route delete rests on a recent listing.
	if !op.blind && !harmless && !t.listing.isFresh(d.listedAt, now) {
		return needsListing
	}
	isRepeat := d.retry != nil && t.cache.asOf.Before(d.retry.failedAt)
	// Guard: a route delete rests on a recent look at the Nodes.
	if !nodesFresh || isRepeat && !op.create || op.why == orphaned && op.working && t.cache.lacksDepartures {
		return needsNodes
	}
	return needsNothing
}

// unsettleOldRoutes asks for a listing of those of n's routes that were last seen too
// long ago, and returns their destinations.
func (t *table) unsettleOldRoutes(n *node, now moment) (touched []*destination) {
	for _, d := range n.claims {
		seenAt := d.listedAt
		if last := d.lastWrite(); last != nil {
			seenAt = timing.Later(seenAt, last.sentAt)
		}
		if d.leadsTo(n) && !t.listing.isFresh(seenAt, now.Time) {
			d.belief, touched = d.unsettledAt(now), append(touched, d)
		}
	}
	return touched
}

// emptyAsOf dates the last listing if d is new since then, and so had no route in it.
func (t *table) emptyAsOf(d *destination) time.Time {
	if d.writes != nil || d.retry != nil {
		return time.Time{}
	}
	return t.listing.began
}

// checkCache compares the table's Nodes with the API server's. All who wait share one
// list. The controller's role may not get a single Node, and no selector finds one by
// its Pod CIDR.
func (s *syncer) checkCache(ctx context.Context, stillNeeded func() bool) error {
	asked := time.Now()
	if err := s.listingNodes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.listingNodes.Release(1)
	t := s.table
	if !stillNeeded() || !t.cache.triedAt.Before(asked) || !timing.Sleep(ctx, time.Until(t.cache.triedAt.Add(minNodeReadGap))) {
		return ctx.Err()
	}

	began, present, disputed := time.Now(), map[*node]bool{}, map[netip.Prefix]bool{}
	err := s.listNodes(ctx, func(object *v1.Node) {
		s.mu.Lock()
		defer s.mu.Unlock()
		n := t.nodes[object.Name]
		isSame := n != nil && !isNamesake(n.object, object)
		if isSame {
			present[n] = true
		}
		if !isSame || !sameForRoutes(n.object, object) || n.excluded != nodes.Excluded(t.exclude, object) ||
			becameRoutable(n.object, object) {
			t.dispute(object, disputed)
		}
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if t.cache.triedAt = began; err != nil {
		return err
	}
	t.cache.reads, t.cache.asOf, t.cache.disputed = t.cache.after(began, time.Now()), began, disputed
	t.cache.lacksDepartures = false
	for _, n := range t.nodes {
		n.missing = !present[n] && n.seenAt.Before(began)
		t.cache.lacksDepartures = t.cache.lacksDepartures || n.missing
	}
	return nil
}

// dispute adds the Pod CIDRs of a Node that the table does not have in this version,
// unless the table is ahead and has seen it go.
func (t *table) dispute(object *v1.Node, disputed map[netip.Prefix]bool) {
	prefixes, _ := podCIDRs(object)
	for _, prefix := range prefixes {
		hasLeft := func(f formerClaim) bool { return f.witnessed && f.departed && f.object.UID == object.UID }
		if d := t.destinations[prefix]; d == nil || object.UID == "" || !slices.ContainsFunc(d.former, hasLeft) {
			disputed[prefix] = true
		}
	}
}

// trial is what has been learnt of whether the owner can be given a route, while a
// working one is in its way.
type trial struct {
	owner   *node
	finding finding
	at      time.Time
}

type finding uint8

const (
	untried finding = iota
	// taken means that a create was refused only because of the other route.
	taken
	// unclear means that it failed with an error of no kind, which may mean the same.
	unclear
	// noMachine means that a lookup did not find the owner's machine.
	noMachine
	// possible means that a create has worked, or that nothing speaks against one.
	possible
)

// finding returns what is known of giving owner a route.
func (d *destination) finding(owner *node, now time.Time) finding {
	if d.trial == nil || d.trial.owner != owner || now.Sub(d.trial.at) > maxTrialAge {
		return untried
	}
	return d.trial.finding
}

// onlyLacksLookup reports whether finding the owner's machine would be reason enough to
// give up the working route r. Otherwise a create has to be tried first.
//
// A provider that lists targets only by name was written for stock, which deletes first.
// A create tells little there, since its errors mean anything. The word of such a
// provider counts only if the cluster seems to be the right one.
func (t *table) onlyLacksLookup(f finding, r cloudprovider.Route) bool {
	plausible := t.census.matched > 0 || !t.census.holds || t.nodeBehind(r) != nil
	if r.Target.ProviderID == "" {
		return plausible && f != noMachine
	}
	return f == taken || plausible && f == unclear
}

// lookUpOwner ends the trial of a replacement. It releases the lock during the call.
func (s *syncer) lookUpOwner(ctx context.Context, d *destination, op operation) {
	status := cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
	if object := op.owner.object; s.instances != nil {
		s.mu.Unlock()
		status = s.lookUp(ctx, object)[0]
		s.mu.Lock()
	}
	d.trial = &trial{op.owner, possible, time.Now()}
	if exists(status) || d.owner() != op.owner {
		return
	}
	err := errors.New("the cloud does not find the Node's machine")
	if status.Err != nil {
		err = fmt.Errorf("look up the Node's machine: %w", status.Err)
	}
	d.trial.finding = noMachine
	d.fail(op, err, time.Now())
}

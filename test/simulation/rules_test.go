package simulation

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// rule is something that must always hold.
type rule string

const (
	ruleLiveNode      rule = "no live Node is deleted"
	rulePace          rule = "with no witness, one Node a minute is deleted"
	ruleBystander     rule = "a Node that is not ours is left alone"
	ruleFence         rule = "no running machine is fenced"
	ruleFenceEvidence rule = "only a machine that the cloud calls off is fenced, on request"
	ruleUnknown       rule = "no heartbeating Node is marked Unknown"
	rulePodReady      rule = "only an Unknown Node's Pods are marked not ready"
	ruleIdentity      rule = "a Node gets its own machine's provider ID and addresses"
	ruleOthersWrites  rule = "no other writer's change is undone"
	ruleForeignRoute  rule = "no foreign route is deleted"
	ruleNeededRoute   rule = "no needed route is deleted"
	ruleDoubtfulRoute rule = "no route is deleted on doubt"
	ruleSettled       rule = "a listing follows a route write of unknown outcome"
	ruleRoutable      rule = "no Node is called routable without its routes"
	ruleOneHolder     rule = "no exclusive disk has two holders"
	ruleDiskInUse     rule = "no disk is detached while it is mounted"
	ruleDiskReport    rule = "a VolumeAttachment tells the truth"
	ruleConverges     rule = "everything converges, and then nothing is written"
	ruleKeepsRunning  rule = "a controller runs until it is stopped"
	ruleNoLeak        rule = "no goroutine is left"
)

// The controllers' defaults, as the manual states them.
const (
	gracePeriod         = 50 * time.Second
	askCloudAfter       = 20 * time.Second
	unwitnessedInterval = time.Minute
	// answerLife is longer than any answer is acted on.
	answerLife = time.Minute
	// leaseReadToFence allows for a batch of five reads, and then the write.
	leaseReadToFence = 5 * maxRequest
)

// deeds are the writes that the rules are about.
const (
	deletedNode  = "ccmkit deletes a Node"
	fencedNode   = "ccmkit fences a Node"
	unfencedNode = "ccmkit lifts a fence"
	markedNode   = "ccmkit marks a Node Unknown"
	markedPod    = "ccmkit marks a Pod not ready"
	namedNode    = "ccmkit gives a Node its provider ID"
	routedNode   = "ccmkit calls a Node routable"
	deletedRoute = "ccmkit deletes a route"
	attachedDisk = "ccmkit reports a disk attached"
	detachedDisk = "ccmkit detaches a disk"
)

// These count the writes that only a limit of the fault model let pass.
const (
	excusedRoutable  = "excused: the route of a Node that is called routable is not checked"
	excusedNeeded    = "excused: a needed route is deleted"
	excusedBlackhole = "excused: a blackhole is replaced that has revived"
)

var deeds = []string{deletedNode, fencedNode, unfencedNode, markedNode, markedPod, namedNode, routedNode, deletedRoute, attachedDisk, detachedDisk}

// breaks records the first broken rule, which ends the simulation.
func (w *world) breaks(r rule, format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf("%s: %s", r, fmt.Sprintf(format, args...))
		w.note("BROKEN", "%s", w.violation)
		w.timeline.close()
	}
}

func (w *world) nodeChanged(by author, before, after *v1.Node) {
	if after == nil {
		w.note(string(by), "Node of %v is deleted", w.byUID[before.UID])
		if by == byControllers {
			w.checkDeletion(w.byUID[before.UID])
		}
		return
	}
	m := w.byUID[after.UID]
	if now := describeNode(after); before == nil || now != describeNode(before) {
		w.note(string(by), "Node of %v: %s", m, now)
	}
	if before == nil || nodes.Readiness(before) != nodes.Readiness(after) {
		m.readinessChanged = time.Now()
	}
	if by == byWorld {
		if w.process != nil {
			w.process.sawNodes = true
		}
		return
	}
	if isUnknown(after) && !isUnknown(before) {
		w.checkUnknown(m)
	}
	if isOutOfService(after) && !isOutOfService(before) {
		w.checkFence(m)
	}
	if isOutOfService(before) && !isOutOfService(after) {
		w.counts[unfencedNode]++
	}
	if isRoutable(after) && !isRoutable(before) {
		w.checkRoutable(m, after)
	}
	w.checkIdentity(m, before, after)
	w.checkOthers(m, before, after)
}

func describeNode(node *v1.Node) string {
	words := []string{"Ready=" + string(nodes.Readiness(node)), fmt.Sprint(node.Spec.PodCIDRs)}
	if node.Spec.ProviderID == "" {
		words = append(words, "no provider ID")
	}
	if c := nodes.Condition(node, v1.NodeNetworkUnavailable); c != nil {
		words = append(words, c.Reason)
	}
	for _, t := range node.Spec.Taints {
		_, name, _ := strings.Cut(t.ToString(), "/")
		words = append(words, name)
	}
	return strings.Join(words, " ")
}

func isUnknown(node *v1.Node) bool { return nodes.Readiness(node) == v1.ConditionUnknown }

func isRoutable(node *v1.Node) bool {
	c := nodes.Condition(node, v1.NodeNetworkUnavailable)
	return c != nil && c.Status == v1.ConditionFalse
}

func (w *world) checkDeletion(m *machine) {
	w.counts[deletedNode]++
	switch {
	case !m.ours():
		w.breaks(ruleBystander, "the Node of %v was deleted", m)
	case !m.ended():
		w.breaks(ruleLiveNode, "%v is %v", m, m.state)
	case w.foundAt.Before(m.saidMissing):
		if since := time.Since(w.process.unwitnessedAt); since < unwitnessedInterval {
			w.breaks(rulePace, "the Node of %v went %v after another", m, since)
		}
		w.process.unwitnessedAt = time.Now()
	}
}

// checkUnknown overlooks a heartbeat that came while the write was on its way.
func (w *world) checkUnknown(m *machine) {
	w.counts[markedNode]++
	last := m.lastBeatBefore(time.Now().Add(-maxRequest))
	switch silence := time.Since(last.at); {
	case silence >= askCloudAfter && time.Since(m.saidOff) < answerLife:
	case silence < gracePeriod:
		w.breaks(ruleUnknown, "%v was heard %v ago", m, silence)
	case !last.lapsed:
		w.breaks(ruleUnknown, "%v was silent only while the API server was away", m)
	}
}

// checkFence lets a fence land on a machine that has booted afresh and has not
// been heard since, because it has none of its old mounts and cannot have new ones.
func (w *world) checkFence(m *machine) {
	w.counts[fencedNode]++
	fresh := m.stopped && (m.heardAgain.IsZero() || time.Since(m.heardAgain) <= leaseReadToFence)
	switch {
	case !m.ended() && !fresh:
		w.breaks(ruleFence, "%v is %v", m, m.state)
	case !w.fences() || m.exempt || !isUnknown(w.nodeOf(m)):
		w.breaks(ruleFenceEvidence, "the Node of %v is exempt or not Unknown, or fencing is off", m)
	case time.Since(m.saidOff) > answerLife:
		w.breaks(ruleFenceEvidence, "the cloud has not just said that %v is stopped or terminated", m)
	}
}

func (w *world) checkIdentity(m *machine, before, after *v1.Node) {
	if after.Spec.ProviderID != before.Spec.ProviderID {
		w.counts[namedNode]++
		if after.Spec.ProviderID != m.id {
			w.breaks(ruleIdentity, "the Node of %v has the provider ID %s", m, after.Spec.ProviderID)
		}
	}
	if isUninitialized(before) && !isUninitialized(after) && (after.Spec.ProviderID == "" || len(after.Status.Addresses) == 0) {
		w.breaks(ruleIdentity, "the Node of %v lost the uninitialized taint without them", m)
	}
}

func isUninitialized(node *v1.Node) bool {
	return nodes.Taint(node, cloudproviderapi.TaintExternalCloudProvider) != nil
}

func isShutDown(node *v1.Node) bool {
	return nodes.Taint(node, cloudproviderapi.TaintNodeShutdown) != nil
}

func (w *world) checkOthers(m *machine, before, after *v1.Node) {
	was, is := nodes.Taint(before, otherTaint), nodes.Taint(after, otherTaint)
	network := nodes.Condition(before, v1.NodeNetworkUnavailable)
	switch {
	case was != nil && (is == nil || *is != *was):
		w.breaks(ruleOthersWrites, "the Node of %v lost the taint %s", m, was.ToString())
	case isFencedByHand(before) && !isFencedByHand(after):
		w.breaks(ruleOthersWrites, "the Node of %v lost the out-of-service taint that a person set", m)
	case network != nil && network.Reason == otherReason && nodes.Condition(after, v1.NodeNetworkUnavailable).Reason != otherReason:
		w.breaks(ruleOthersWrites, "the Node of %v lost a network plugin's NetworkUnavailable", m)
	case !m.ours() && (isShutDown(after) || isOutOfService(after) || nodes.Condition(after, v1.NodeNetworkUnavailable) != nil):
		w.breaks(ruleBystander, "a cloud controller wrote to the Node of %v", m)
	}
}

// vouchesFor reports whether the fault model lets the controllers know a destination.
func (w *world) vouchesFor(destination netip.Prefix) bool {
	return !w.unknowable[destination] && !w.tampered[destination]
}

// routeWritten gives up on a destination once a write to it has landed late.
func (w *world) routeWritten(destination netip.Prefix, late time.Duration) {
	if late > 0 {
		w.unknowable[destination] = true
	}
}

// routesListed gives up on the destinations that a listing shows otherwise than
// they have been at any time in the life of the process.
func (w *world) routesListed(listed []cloudprovider.Route, lag time.Duration) {
	clear(w.process.unsettled)
	if lag > 0 && len(difference(listed, w.cloud.Routes())) > 0 {
		w.counts[staleListing]++
	}
	if lag > time.Since(w.process.started) {
		for _, r := range difference(listed, w.process.inherited) {
			w.unknowable[r.Destination] = true
		}
	}
}

// difference returns the routes that only one list has, or has in that state.
func difference(a, b []cloudprovider.Route) []cloudprovider.Route {
	return filter(slices.Concat(a, b), func(r cloudprovider.Route) bool {
		same := func(other cloudprovider.Route) bool {
			return other.Handle == r.Handle && other.Blackhole == r.Blackhole
		}
		return !slices.ContainsFunc(a, same) || !slices.ContainsFunc(b, same)
	})
}

func (w *world) checkRoutable(m *machine, node *v1.Node) {
	w.counts[routedNode]++
	for _, destination := range podCIDRs(node) {
		routes := w.cloud.Routes(destination)
		justRemoved := time.Since(w.removedAt[destination]) <= maxRequest // That was judged by itself.
		if !w.vouchesFor(destination) || justRemoved {
			w.counts[excusedRoutable]++
		} else if !slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return w.passesFor(m, r) }) {
			w.breaks(ruleRoutable, "%v has %v, for which the cloud has %s", m, destination, describeRoutes(routes...))
		}
	}
}

// passesFor reports whether a route leads to m, or to a namesake that the
// controllers never saw and have no provider ID to tell from it.
func (w *world) passesFor(m *machine, r cloudprovider.Route) bool {
	target := w.machineWithID(r.Target.ProviderID)
	return target == m || m.ambiguous && target.name == m.name && !w.sawClaim(target, r.Destination)
}

// checkSettled is for the start of a route write. Call the result with its error.
func (w *world) checkSettled(destination netip.Prefix) (ended func(error)) {
	var p *process
	w.do(func() {
		if p = w.process; p.unsettled[destination] && p.ctx.Err() == nil {
			w.breaks(ruleSettled, "%v is written again without one", destination)
		}
	})
	return func(err error) {
		if err != nil && cloudprovider.KindOf(err) == nil {
			w.do(func() { p.unsettled[destination] = true })
		}
	}
}

func (m *machine) isTargetOf(r cloudprovider.Route) bool { return r.Target.ProviderID == m.id }

func isOurs(r cloudprovider.Route) bool {
	return slices.ContainsFunc(clusterCIDRs, func(cidr netip.Prefix) bool {
		return cidr.Bits() <= r.Destination.Bits() && cidr.Contains(r.Destination.Addr())
	})
}

// removedSince returns those of one destination's routes that are there no more.
func (w *world) removedSince(before []cloudprovider.Route) []cloudprovider.Route {
	return filter(before, func(r cloudprovider.Route) bool {
		return !slices.ContainsFunc(w.cloud.Routes(r.Destination), func(other cloudprovider.Route) bool { return other.Handle == r.Handle })
	})
}

// origin says when a route was made, and for which Node it was last asked for.
type origin struct {
	at   time.Time
	node types.UID
}

// routeCreated minds that some clouds overwrite.
func (w *world) routeCreated(req cloudprovider.CreateRouteRequest, route cloudprovider.Route, before []cloudprovider.Route) {
	for _, r := range w.removedSince(before) {
		if r.Target.ProviderID != route.Target.ProviderID {
			w.checkRouteRemoved(r)
		}
	}
	handle := route.Handle.String()
	w.origins[handle] = origin{at: cmp.Or(w.origins[handle].at, time.Now()), node: types.UID(req.NameHint)}
	delete(w.tampered, req.Destination)
}

// routeDeleted judges a call that was made to delete the route as listed.
func (w *world) routeDeleted(listed cloudprovider.Route, called time.Time, before []cloudprovider.Route) {
	for _, r := range w.removedSince(before) {
		w.counts[deletedRoute]++
		owner := w.ownerOf(r.Destination)
		if owner != nil && w.byUID[owner.UID].isTargetOf(r) {
			w.removedAt[r.Destination] = time.Now()
		}
		switch {
		case !isOurs(r):
			w.breaks(ruleForeignRoute, "%s", describeRoutes(r))
		case !listed.Blackhole && !w.process.sawNodes && !w.unknowable[r.Destination]:
			w.breaks(ruleDoubtfulRoute, "%s went although the cluster has no Nodes", describeRoutes(r))
		case listed.Blackhole && owner != nil && isUnknown(owner) && w.knownAt(called, w.byUID[owner.UID]):
			w.breaks(ruleDoubtfulRoute, "%s went although its Node is Unknown", describeRoutes(r))
		case listed.Blackhole && w.hasRevived(listed, r):
			w.counts[excusedBlackhole]++
		default:
			w.checkRouteRemoved(r)
		}
	}
}

// hasRevived reports whether r really was the blackhole that was listed, and not
// its successor, and has ceased to be one.
func (w *world) hasRevived(listed, r cloudprovider.Route) bool {
	m := w.machineWithID(r.Target.ProviderID)
	return m.ours() && !r.Blackhole && listed.LeadsTo(r.Target) && m.resumed.After(w.origins[r.Handle.String()].at)
}

// knownAt reports whether the controllers had seen a Node's readiness by then.
func (w *world) knownAt(t time.Time, m *machine) bool {
	return t.After(w.staleUntil) && t.After(m.readinessChanged)
}

// checkRouteRemoved takes a route for needed if it delivers to a Node that it
// was made for, or that relies on it.
func (w *world) checkRouteRemoved(r cloudprovider.Route) {
	owner := w.ownerOf(r.Destination)
	if owner == nil {
		return
	}
	switch m := w.byUID[owner.UID]; {
	case !m.isTargetOf(r):
	case !m.ours():
		w.breaks(ruleBystander, "%s was deleted", describeRoutes(r))
	case r.Blackhole, w.origins[r.Handle.String()].node != owner.UID && !isRoutable(owner):
	case !w.vouchesFor(r.Destination), m.ambiguous && !isRoutable(owner):
		w.counts[excusedNeeded]++
	default:
		w.breaks(ruleNeededRoute, "%s", describeRoutes(r))
	}
}

func (w *world) podChanged(by author, before, after *v1.Pod) {
	if after == nil {
		w.note(string(by), "Pod %s is gone", before.Name)
		return
	}
	w.note(string(by), "Pod %s on %s: ready=%t deleted=%t", after.Name, after.Spec.NodeName, isPodReady(after), after.DeletionTimestamp != nil)
	if node := w.nodes.byName[after.Spec.NodeName]; by == byControllers && node != nil {
		w.counts[markedPod]++
		// The Node is read once for all its Pods.
		if m := w.byUID[node.UID]; !isUnknown(node) && time.Since(m.readinessChanged) > answerLife {
			w.breaks(rulePodReady, "Pod %s is on %v, whose Ready is %s", after.Name, m, nodes.Readiness(node))
		}
	}
}

func (w *world) attachmentChanged(by author, before, after *storagev1.VolumeAttachment) {
	if after != nil {
		w.note(string(by), "VolumeAttachment %s: attached=%t error=%t finalizer=%t deleted=%t",
			after.Name, after.Status.Attached, after.Status.AttachError != nil, len(after.Finalizers) > 0, after.DeletionTimestamp != nil)
	} else {
		w.note(string(by), "VolumeAttachment %s is gone", before.Name)
	}
	if before == nil {
		return
	}
	l := w.workloadWith(*before.Spec.Source.PersistentVolumeName)
	switch holders := w.cloud.Disk(l.disk).Attachments; {
	case after == nil || before.Status.Attached && !after.Status.Attached:
		if len(slices.DeleteFunc(slices.Clone(holders), l.isStrangers)) > 0 {
			w.breaks(ruleDiskReport, "%s is called detached, and the cloud has %+v", before.Name, holders)
		}
	case saysAttached(after) && !saysAttached(before):
		w.counts[attachedDisk]++
		m := w.machineWithID(after.Annotations["csi.alpha.kubernetes.io/node-id"])
		if !w.isAttached(l.disk, m) && !m.ended() && time.Since(l.freed) > answerLife {
			w.breaks(ruleDiskReport, "%s is called attached, and the cloud has %+v", after.Name, holders)
		}
	}
}

func saysAttached(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached && va.Status.AttachError == nil
}

func (w *world) diskAttached(disk cloudprovider.DiskID, m *machine) {
	if holders := w.cloud.Disk(disk).Attachments; len(holders) > 1 {
		w.breaks(ruleOneHolder, "the cloud has %+v", holders)
	}
	if va := w.attachments.byName[attachmentName(disk, m.name)]; va == nil || len(va.Finalizers) == 0 {
		w.breaks(ruleDiskReport, "disk %s was attached to %v, and no finalizer says so", disk, m)
	}
}

func (w *world) diskDetached(disk cloudprovider.DiskID, m *machine) {
	w.counts[detachedDisk]++
	if m.mounts[disk] {
		w.breaks(ruleDiskInUse, "%v is %v and has disk %s mounted", m, m.state, disk)
	}
}

func (w *world) mount(disk cloudprovider.DiskID, m *machine) {
	for _, other := range w.machines {
		if other != m && other.mounts[disk] {
			w.breaks(ruleOneHolder, "%v and %v have disk %s mounted", m, other, disk)
		}
	}
	m.mounts[disk] = true
}

package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

func (w *world) nodeChanged(by author, before, after *v1.Node) {
	if before != nil && isReady(before) {
		w.lastReady = time.Now()
	}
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
	w.checkIdentity(m, before, after)
	w.checkOthers(m, before, after)
	if isRoutable(after) && !isRoutable(before) {
		w.checkRoutable(m, after)
	}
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

func isReady(node *v1.Node) bool   { return nodes.Readiness(node) == v1.ConditionTrue }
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
	case w.writer.foundAt.IsZero():
		w.breaks(ruleWrongAccount, "the Node of %v was deleted", m)
	case w.writer.foundAt.Before(m.saidMissing), w.hadNoWitness(w.writer, m):
		if since := time.Since(w.writer.unwitnessedAt); since < unwitnessedInterval {
			w.breaks(rulePace, "the Node of %v went %v after another", m, since)
		}
		w.checkPaceAfterRestart(m)
		w.writer.unwitnessedAt, w.unwitnessedAt = time.Now(), time.Now()
	}
	if w.crashAtDeletion && time.Now().Before(w.calmAt) {
		w.crashAtDeletion = false
		w.kill("just after it deleted a Node")
	}
}

// hadNoWitness reports whether a process has seen no Ready Node in its life, and was never
// told more of a machine than that it is not found.
func (w *world) hadNoWitness(p *process, m *machine) bool {
	return w.lastReady.Before(p.started) && m.saidOff.Before(p.started) && !slices.ContainsFunc(w.nodes.all(), isReady)
}

// checkPaceAfterRestart is about a Node that was waiting when the process started, alone or
// with others. The process can tell that its predecessor may have just deleted another.
func (w *world) checkPaceAfterRestart(m *machine) {
	p := w.writer
	waitsToo := func(other *machine) bool {
		denied, ok := p.deniedAt[other]
		waited := other.role == worker && w.nodeOf(other) != nil && isUnknown(w.nodeOf(other))
		waited = waited && other.readinessChanged.Before(p.started)
		return other != m && waited && ok && time.Since(denied) > maxRequest
	}
	waited := m.readinessChanged.Before(p.started) && m.endedAt.Add(maxInstanceLag).Before(p.started)
	since := time.Since(w.unwitnessedAt)
	if since < unwitnessedInterval && w.unwitnessedAt.Before(p.started) &&
		(waited || slices.ContainsFunc(w.machines, waitsToo)) {
		w.breaks(rulePace, "the Node of %v went %v after another, and after a restart", m, since)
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
	if isUninitialized(before) && !isUninitialized(after) &&
		(after.Spec.ProviderID == "" || len(after.Status.Addresses) == 0) {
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
	// One that was there before the process had the Node routed is cleared, as stock would.
	case network != nil && network.Reason == otherReason && w.writer.routed[after.UID] &&
		nodes.Condition(after, v1.NodeNetworkUnavailable).Reason != otherReason:
		w.breaks(ruleOthersWrites, "the Node of %v lost a network plugin's NetworkUnavailable", m)
	case m.ours():
	case isShutDown(after), isOutOfService(after), nodes.Condition(after, v1.NodeNetworkUnavailable) != nil:
		w.breaks(ruleBystander, "a cloud controller wrote to the Node of %v", m)
	}
}

func (w *world) podChanged(by author, before, after *v1.Pod) {
	if after == nil {
		w.note(string(by), "Pod %s is gone", before.Name)
		return
	}
	w.note(string(by), "Pod %s on %s: ready=%t deleted=%t", after.Name, after.Spec.NodeName, isPodReady(after),
		after.DeletionTimestamp != nil)
	if by == byControllers && after.Status.Phase == v1.PodFailed && before.Status.Phase != v1.PodFailed {
		w.podFinished(after)
	} else if node := w.nodes.byName[after.Spec.NodeName]; by == byControllers && node != nil {
		w.counts[markedPod]++
		// The Node is read once for all its Pods.
		if m := w.byUID[node.UID]; !isUnknown(node) && time.Since(m.readinessChanged) > nodeReadToPod {
			w.breaks(rulePodReady, "Pod %s is on %v, whose Ready is %s", after.Name, m, nodes.Readiness(node))
		}
	}
}

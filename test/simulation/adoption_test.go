package simulation

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// This file has a new machine's kubelet adopt the Node of a terminated namesake. The
// Node keeps its provider ID, so the cloud denies a machine that is alive.

// learnWithin is how long an undisturbed process may take, once the cloud has denied a
// machine, to hear its Node and to put that on record.
const learnWithin = 45 * time.Second

const doubtAnnotation = "ccmkit.io/provider-id-in-doubt"

// adopt is up to the controllers only where they can see heartbeats.
func (w *world) adopt(old *machine) bool {
	node := w.nodeOf(old)
	healthy := node != nil && nodes.Readiness(node) == v1.ConditionTrue && !isUninitialized(node)
	if !healthy || w.stockRBAC || w.during(kubeletsCutOff) || time.Now().Before(old.silentUntil) {
		return false
	}
	w.end(old)
	m := w.launch(adopter, old.name)
	w.note("machine", "%v adopts the Node of %v", m, old)
	m.kubelet = kubelet{
		noLease: old.noLease, exempt: old.exempt, lease: old.lease, beats: old.beats, posted: old.posted,
	}
	m.predecessor, m.ambiguous, m.readinessChanged = old, true, old.readinessChanged
	m.uid, old.uid, w.byUID[node.UID] = node.UID, "adopted", m
	// After a lie about the old machine, the Event that names the remedy may stand already.
	if node.Annotations[doubtAnnotation] == "" {
		w.toldOfAdoption.Delete(m.name)
	}
	for _, pod := range w.podsOn(m.name) {
		w.deletePod(pod.Name)
	}
	if w.oneIn(2) {
		w.sicken(m)
	} else if w.oneIn(2) {
		w.kill("at an adoption")
	}
	w.heartbeat(m)
	w.startKubelet(m)
	w.awaitDiscovery(m)
	return true
}

// awaitDiscovery keeps a kubelet heard until the controllers have had their chance.
// Before that, nothing could tell its silence from a dead machine's.
func (w *world) awaitDiscovery(m *machine) {
	if m.role != adopter {
		return
	}
	since, denied := w.process.deniedAt[m.predecessor]
	if denied && !w.undisturbedSince(since) {
		delete(w.process.deniedAt, m.predecessor)
		denied = false
	}
	if !denied || time.Since(since) < learnWithin {
		w.after(heartbeatPeriod, func() { w.awaitDiscovery(m) })
		return
	}
	m.discovered = true
	w.counts[discoveredAdoption]++
	if _, told := w.toldOfAdoption.Load(m.name); !told {
		w.breaks(ruleRemedy, "no Event says to delete the Node of %v and restart its kubelet", m)
	}
	w.silence(m, w.untilCalm(w.between(30*time.Second, 5*time.Minute)))
	if time.Now().Before(w.calmAt) && w.oneIn(2) {
		w.kill("while an adopted Node is silent")
	}
	w.after(w.untilCalm(time.Hour), func() { w.deleteStaleNode(m) })
}

// deleteStaleNode is the remedy that Events name. A kubelet that lives registers again.
func (w *world) deleteStaleNode(m *machine) {
	w.note("person", "deletes the Node of %v", m)
	w.deleteNode(m)
	if m.role == adopter {
		m.role, m.predecessor = worker, nil
	}
}

// undisturbedSince reports whether the leader has been awake, and able to read and write
// Nodes. It must also be able to ask the cloud again: only a heartbeat between two
// denials shows that the kubelet outlived the machine.
func (w *world) undisturbedSince(since time.Time) bool {
	for _, s := range []spell{
		apiFlaky, apiLosesReplies, apiRefuses, apiHangs, kubeletsCutOff, races,
		cloudSlow, cloudHangs, cloudThrottles, cloudFlaky, cloudDown, cloudLags, wrongRegion,
	} {
		if w.spells[s].After(since) {
			return false
		}
	}
	return !w.process.dead() && w.process.awakeSince.Before(since) && w.staleUntil.Before(since)
}

func (w *world) hasUndiscoveredAdopter() bool {
	return len(filter(w.machines, func(m *machine) bool { return m.role == adopter && !m.discovered })) > 0
}

func hasAdoptionRemedy(message string) bool {
	message = strings.ToLower(message)
	return strings.Contains(message, "delete") && strings.Contains(message, "restart") &&
		strings.Contains(message, "kubelet")
}

// passesForAdopted reports whether the controllers took a stopped machine's Node for an adopted
// one, and had reason to: a lie, or starts that no answer showed, had its kubelet heard
// while the cloud called it stopped.
func (m *machine) passesForAdopted(node *v1.Node) bool {
	hadReason := m.lie.status == stopped || !m.resumed.IsZero()
	return m.state == fake.Stopped && hadReason && node.Annotations[doubtAnnotation] == "until-running"
}

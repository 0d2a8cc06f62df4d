package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// This file has machines hang and be cut off, in the seeds that may stop them.

// maxLateStop is how long after its caller has gone a stop may land.
const maxLateStop = 2 * time.Minute

// stopping is the part of the setting that is about stops. The zero value stops nothing.
type stopping struct {
	stopAfter time.Duration
	// extraWorkers make the cluster large enough for a fifth to be more than one Node.
	extraWorkers int
	// undisturbed leaves out the other incidents. Among them, too many Nodes are silent
	// for a stop to be made in more than a rare seed.
	undisturbed bool
	// slowStops makes each stop take minutes, and lateStops land after its caller has gone.
	slowStops, lateStops bool
}

func drawStopping(d dice, s setting) stopping {
	if !s.fences() || !d.oneIn(3) {
		return stopping{}
	}
	return stopping{
		stopAfter: pick(d, time.Minute, time.Minute, 90*time.Second), extraWorkers: pick(d, 0, 2, 7, 8),
		undisturbed: d.oneIn(2), lateStops: d.oneIn(2),
	}
}

func (w *world) addExtraWorkers() {
	for i := range w.extraWorkers {
		m := w.launch(worker, fmt.Sprint("x", i))
		w.register(m)
	}
}

// planSilences adds to any other incidents.
func (w *world) planSilences() {
	if w.stopAfter == 0 {
		return
	}
	w.note("world", "silent machines are stopped after %v", w.stopAfter)
	if w.undisturbed && w.oneIn(2) {
		w.cast(cloudHangs, time.Until(w.calmAt))
	}
	gap := pick(w.dice, time.Minute, 3*time.Minute)
	for at := w.between(0, time.Minute); at < time.Until(w.calmAt)-w.stopAfter; at += w.between(0, gap) {
		w.after(at, pick(w.dice, w.hangHolder, w.hangHolder, w.cutOffMany))
	}
}

func (w *world) hangHolder() { onHolder((*world).hangAWhile)(w) }

// hangAWhile has some machines come back just as they are stopped.
func (w *world) hangAWhile(m *machine) bool {
	w.hang(m, pick(w.dice, time.Hour, w.stopAfter+w.between(-10*time.Second, 5*time.Second)))
	return true
}

// hang silences a machine that goes on writing to its disk.
func (w *world) hang(m *machine, d time.Duration) {
	w.counts[hungHolder]++
	w.silence(m, w.untilCalm(d))
}

// cutOffMany silences any number of machines, in the cluster or a zone. They go and come
// back all at once, or one by one.
func (w *world) cutOffMany() {
	zone := pick(w.dice, "", "east", "west")
	victims := filter(w.runningWorkers(), func(m *machine) bool {
		return zone == "" || w.cloud.Instance(m.id).Zone == zone
	})
	if len(victims) < 2 {
		return
	}
	w.rng.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	slices.SortStableFunc(victims, func(a, b *machine) int { return len(b.mounts) - len(a.mounts) })
	paces := []time.Duration{0, 5 * time.Second, 30 * time.Second, 90 * time.Second}
	pace, healing, lasts := pick(w.dice, paces...), pick(w.dice, paces...), w.between(30*time.Second, 4*time.Minute)
	victims = victims[:pick(w.dice, 2, 2+w.rng.IntN(len(victims)-1), len(victims))]
	w.countPartition(len(victims), pace)
	var at time.Duration
	for _, m := range victims {
		silent := max(lasts+w.between(0, healing)-at, 0)
		w.after(w.untilCalm(at), func() {
			if m.role == worker {
				w.silence(m, w.untilCalm(silent))
			}
		})
		at += w.between(0, pace)
	}
}

func (w *world) countPartition(size int, pace time.Duration) {
	switch {
	case 5*size <= len(w.nodes.byName):
		w.counts[smallPartition]++
	case size < len(w.runningWorkers()):
		w.counts[largePartition]++
	default:
		w.counts[wholePartition]++
	}
	if pace < heartbeatPeriod {
		w.counts[suddenPartition]++
	} else {
		w.counts[creepingPartition]++
	}
}

func (c cloud) CheckStop(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	_, err := call(ctx, c, fake.CheckStop, req.Node.Name, func(time.Duration) (none struct{}, _ error) {
		c.distort(0, c.knowsNobody())
		return none, c.truth.Power.CheckStop(background, req)
	})
	return err
}

func (c cloud) StopInstance(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	var m *machine
	c.do(func() {
		m = c.machineWithID(req.Node.Spec.ProviderID)
		c.checkStop(c.caller, m, req.Node)
		c.checkWorthStopping(req.Node)
	})
	_, err := call(ctx, c, fake.StopInstance, req.Node.Name, func(late time.Duration) (none struct{}, _ error) {
		if c.knowsNobody() || m.ended() {
			return none, cloudprovider.ErrNotFound
		}
		if late > 0 && m.state == fake.Running {
			c.counts[lateStop]++
		}
		c.powerOff(m)
		return none, nil
	})
	return err
}

func (w *world) checkWorthStopping(node *v1.Node) {
	switch {
	case !w.hosts[node.Name]:
		w.breaks(ruleWorthStopping, "Node %s has never had a VolumeAttachment", node.Name)
	case w.cloud.Instance(node.Spec.ProviderID).OnStop != fake.StopKeeps:
		w.breaks(ruleWorthStopping, "a stop would wipe or destroy the machine of Node %s", node.Name)
	}
}

// powerOff may take minutes, in which the machine keeps its mounts. A person starts some again.
func (w *world) powerOff(m *machine) {
	if m.state != fake.Running {
		return
	}
	w.counts[stoppedMachine]++
	w.setState(m, fake.Stopping)
	m.stoppingSince = time.Now()
	w.checkBudget(m)
	takes := pick(w.dice, 0, w.between(0, 20*time.Second), w.between(0, 6*time.Minute))
	if w.slowStops {
		takes = w.between(3*time.Minute, 6*time.Minute)
	}
	w.later(takes, func() {
		if m.stoppingSince = (time.Time{}); m.state == fake.Stopping {
			w.setState(m, fake.Stopped)
		}
		if w.oneIn(2) {
			w.after(w.aWhile(), func() { w.boot(m) })
		}
	})
}

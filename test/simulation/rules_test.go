package simulation

import (
	"fmt"
	"time"
)

// rule is something that must always hold.
type rule string

const (
	ruleLiveNode      rule = "no live Node is deleted"
	rulePace          rule = "with no witness, one Node a minute is deleted"
	ruleWrongAccount  rule = "a process that has found no machine deletes no Node"
	ruleRemedy        rule = "the operator is told of an adopted Node"
	ruleBystander     rule = "a Node that is not ours is left alone"
	ruleFence         rule = "no running machine is fenced"
	ruleFenceEvidence rule = "only a machine that the cloud calls off is fenced, on request"
	ruleWorthStopping rule = "only a machine that holds a volume, and would keep its data, is stopped"
	ruleUnknown       rule = "no heartbeating Node is marked Unknown"
	rulePodReady      rule = "only an Unknown Node's Pods are marked not ready"
	ruleIdentity      rule = "a Node gets its own machine's provider ID and addresses"
	ruleOthersWrites  rule = "no other writer's change is undone"
	ruleForeignRoute  rule = "no foreign route is deleted"
	ruleNeededRoute   rule = "no needed route is deleted"
	ruleDoubtfulRoute rule = "no route is deleted on doubt"
	ruleStrayRoute    rule = "working routes with no Node stay if they outnumber those with one"
	ruleReplacement   rule = "no working route is given up for one that cannot be made"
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
	gracePeriod          = 50 * time.Second
	askCloudAfter        = 20 * time.Second
	minNodeAge           = 5 * time.Minute
	firstListingPatience = 30 * time.Second
	unwitnessedInterval  = time.Minute
	// answerLife is longer than any answer is acted on.
	answerLife = time.Minute
	// nodeReadToPod is how long after it read a Node node health may write to its Pods.
	nodeReadToPod = 10*time.Second + maxRequest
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
	heldNode         = "excused: a dead Node is left to a person, since the cloud found no machine"
)

var deeds = []string{
	deletedNode, fencedNode, unfencedNode, markedNode, markedPod, namedNode, routedNode, deletedRoute,
	attachedDisk, detachedDisk, stoppedMachine, finishedPod,
}

// breaks records the first broken rule, which ends the simulation.
func (w *world) breaks(r rule, format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf("%s: %s", r, fmt.Sprintf(format, args...))
		w.note("BROKEN", "%s", w.violation)
		w.timeline.close()
	}
}

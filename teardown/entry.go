package teardown

import (
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// entry is what a run knows about one resource. It lasts across listings, but a
// resource that comes back after it was gone gets a new one.
type entry struct {
	// These follow the last listing.
	cloudprovider.Resource
	doomed               bool
	reason               Reason
	neededBy             cloudprovider.ResourceRef
	blockers, dependents []*entry
	// waitingFor counts the blockers that are not gone.
	waitingFor int
	// unlisted means that it was doomed and dropped out of the listing. It may be
	// gone or no longer ours, so it is watched and not deleted.
	unlisted bool

	// pending means that a delete is queued, running, or waiting to be repeated.
	pending bool
	// asked, accepted and refused say how far its deletes have come.
	asked, accepted, refused bool
	// alone means that it is no longer deleted with its group.
	alone    bool
	failures int
	err      error

	// watchedSince is zero unless a watcher has it.
	watchedSince time.Time
	// lookupFailed is about the last lookup, and blind means that lookups are refused.
	lookupFailed, blind bool

	gone bool
	// goneDuring is the number of the last listing that had started when it went.
	goneDuring int

	// recurring means that its going is no progress, because it came back or
	// things keep appearing.
	recurring bool
	// announced means that EventInUse or EventBlocking was sent.
	announced bool
}

// deletable is the one condition for a delete call.
func (e *entry) deletable() bool {
	return e.doomed && !e.gone && !e.unlisted && !e.refused && e.waitingFor == 0
}

// busy says whether the run or the cloud is working on the resource.
func (e *entry) busy() bool {
	return e.doomed && !e.gone && (e.pending || e.accepted)
}

// awaited says whether the run needs to know when the resource goes. A kept
// blocker may go by itself once its own blockers have, as a load balancer's
// interfaces do.
func (e *entry) awaited() bool {
	switch {
	case e.gone || e.blind:
		return false
	case e.doomed:
		return e.accepted || e.unlisted
	default:
		return e.waitingFor == 0 && e.holdsUp()
	}
}

// holdsUp says whether something that is still to go waits for the resource.
func (e *entry) holdsUp() bool {
	for _, dependent := range e.dependents {
		if dependent.doomed && !dependent.gone {
			return true
		}
	}
	return false
}

func (e *entry) blocks(dependent *entry) {
	if !e.gone {
		e.dependents = append(e.dependents, dependent)
		dependent.blockers = append(dependent.blockers, e)
		dependent.waitingFor++
	}
}

func resourcesOf(entries []*entry) []cloudprovider.Resource {
	resources := make([]cloudprovider.Resource, len(entries))
	for i, e := range entries {
		resources[i] = e.Resource
	}
	return resources
}

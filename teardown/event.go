package teardown

import "github.com/ccmkit/ccmkit/cloudprovider"

// Event is one thing that happened during a run.
type Event struct {
	// Type says what happened.
	Type EventType
	// Resource is what it happened to. It is zero for an event about a listing.
	Resource cloudprovider.Resource
	// Err is the cloud's error, if there was one.
	Err error
	// Plan is set for [EventPlanned].
	Plan *Plan
	// Deleted and Remaining count the resources that are gone and still to go.
	Deleted, Remaining int
}

// EventType says what an [Event] is about. Later releases may add more.
type EventType string

const (
	// EventPlanned comes once, before the first delete.
	EventPlanned EventType = "Planned"
	// EventFound means that a later listing showed one more resource to delete.
	EventFound EventType = "Found"
	// EventSpared means that a later listing showed that the resource must stay.
	EventSpared EventType = "Spared"
	// EventDeleting means that the first delete of the resource is starting.
	EventDeleting EventType = "Deleting"
	// EventDeleted means that the cloud no longer shows the resource.
	EventDeleted EventType = "Deleted"
	// EventInUse means that the resource is still in use, which is ordinary. It
	// comes once, however often the delete is retried.
	EventInUse EventType = "InUse"
	// EventRetrying means that a delete, lookup or listing failed, and will be
	// made again.
	EventRetrying EventType = "Retrying"
	// EventRefused means that a call was denied or is invalid, and will not be
	// made again.
	EventRefused EventType = "Refused"
	// EventBlocking means that the resource is kept, and that the run has
	// nothing to do but wait for it, and others like it, to go by other means.
	EventBlocking EventType = "Blocking"
)

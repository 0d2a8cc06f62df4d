package gceserver

import "slices"

// Scheduling is how an instance is provisioned and ended.
type Scheduling struct {
	ProvisioningModel string `json:"provisioningModel,omitempty"`
	TerminationAction string `json:"instanceTerminationAction,omitempty"`
	// GracefulShutdown keeps a stopping instance in PENDING_STOP, unless the call skips it.
	GracefulShutdown *GracefulShutdown `json:"gracefulShutdown,omitempty"`
}

// GracefulShutdown is present on an instance that has the feature.
type GracefulShutdown struct {
	Enabled bool `json:"enabled"`
}

func (s *Server) stopInstance(req *request) (Link, effect, *Error) {
	instance, query := s.resources[req.target], req.URL.Query()
	switch {
	case instance == nil:
		return "", nil, notFound(req.target)
	case !query.Has("discardLocalSsd") &&
		slices.ContainsFunc(instance.Disks, func(d AttachedDisk) bool { return d.Type == "SCRATCH" }):
		return "", nil, invalid("An instance with Local SSD needs a value for discardLocalSsd")
	case instance.Scheduling.GracefulShutdown != nil && query.Get("noGracefulShutdown") != "true":
		instance.Status = "PENDING_STOP"
		return req.target, func() *Error { return nil }, nil
	case instance.Status != "TERMINATED":
		instance.Status = "STOPPING"
	}
	return s.onInstance(req, func(instance *Resource) *Error {
		instance.Status = "TERMINATED"
		return nil
	})
}

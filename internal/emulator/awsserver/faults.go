package awsserver

import (
	"cmp"
	"net/http"
	"slices"

	"golang.org/x/time/rate"
)

// The codes of a [Fault] that each service spells in its own way.
const (
	Throttled = "Throttled"
	Denied    = "Denied"
	Internal  = "InternalError"
)

// Fault makes requests go wrong.
type Fault struct {
	// Action selects requests, as in [Call]. Empty means all.
	Action string
	// When, unless nil, selects among those. It must not call the server.
	When func(Call) bool
	// Bucket, unless nil, lets requests pass while it has tokens.
	Bucket *rate.Limiter
	// Times is how many requests go wrong. Zero means no limit.
	Times int

	// Code and Message make the answer an error.
	Code, Message string
	// AfterEffect lets the request take effect before the error, as when a reply
	// is lost.
	AfterEffect bool
	// Hang leaves the request unanswered and without effect.
	Hang bool
	// Garble, unless nil, rewrites the body of the answer.
	Garble func(body string) string

	removed chan struct{}
	used    int
}

// Inject applies a fault until remove is called. The oldest that matches wins.
func (s *Server) Inject(fault Fault) (remove func()) {
	defer s.lock()()
	fault.removed = make(chan struct{})
	s.faults = append(s.faults, &fault)
	return func() {
		defer s.lock()()
		if i := slices.Index(s.faults, &fault); i >= 0 {
			s.faults = slices.Delete(s.faults, i, i+1)
			close(fault.removed)
		}
	}
}

// AllowOnly denies every other action, as an IAM policy would. With no actions,
// it allows all again.
func (s *Server) AllowOnly(actions ...string) {
	defer s.lock()()
	s.allowed = slices.Clone(actions)
}

// Freeze makes listings show the present state until thaw is called, while
// writes go on.
func (s *Server) Freeze() (thaw func()) {
	defer s.lock()()
	s.frozen = clone(s.world)
	return func() {
		defer s.lock()()
		s.frozen = nil
	}
}

// DisruptZone fails every DescribeInstances that names no IDs, or one in the
// zone. An empty zone ends the disruption.
func (s *Server) DisruptZone(zone string) {
	defer s.lock()()
	s.disrupted = zone
}

// admit logs a call, and returns its fault or the zero Fault.
func (s *Server) admit(call Call) Fault {
	defer s.lock()()
	s.calls = append(s.calls, call)
	for _, f := range s.faults {
		selected := (f.Action == "" || f.Action == call.Action) &&
			(f.Times == 0 || f.used < f.Times) && (f.When == nil || f.When(call))
		if selected && (f.Bucket == nil || !f.Bucket.Allow()) {
			f.used++
			return *f
		}
	}
	// GetCallerIdentity needs no permission.
	if len(s.allowed) > 0 && !slices.Contains(s.allowed, call.Action) && call.Action != "sts:GetCallerIdentity" {
		return Fault{Code: Denied}
	}
	return Fault{}
}

func (api service) refusalFor(fault Fault, action string) *refusal {
	switch ec2 := api.prefix == "ec2"; {
	case fault.Code == Throttled && ec2:
		return &refusal{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	case fault.Code == Throttled:
		return refuse("Throttling", "Rate exceeded")
	case fault.Code == Denied && ec2:
		return &refusal{http.StatusForbidden, "UnauthorizedOperation",
			"You are not authorized to perform this operation. Encoded authorization failure message: c2VjcmV0"}
	case fault.Code == Denied:
		return &refusal{http.StatusForbidden, "AccessDenied", "Access denied"}
	case fault.Code == Internal:
		return &refusal{http.StatusInternalServerError, Internal, "An internal error has occurred"}
	}
	return refuse(fault.Code, "%s", cmp.Or(fault.Message, action+" was refused"))
}

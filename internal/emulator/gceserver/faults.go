package gceserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Error is a failure, which the API has two ways to tell.
type Error struct {
	// Status and Reason make an HTTP error.
	Status int
	Reason string
	// Code is the error's name inside an operation.
	Code    string
	Message string
	// RetryAfter is the header of that name, unless empty.
	RetryAfter string
}

// Failures that tests often inject.
var (
	ErrRateLimit = &Error{Status: 403, Reason: "rateLimitExceeded", Code: "RATE_LIMIT_EXCEEDED", Message: "Rate Limit Exceeded"}
	ErrBackend   = &Error{
		Status:  503,
		Reason:  "backendError",
		Code:    "INTERNAL_ERROR",
		Message: "Internal error. Please try again.",
	}
	ErrNotReady = &Error{
		Status:  400,
		Reason:  "resourceNotReady",
		Code:    "RESOURCE_NOT_READY",
		Message: "The resource is not ready",
	}

	errLostReply = &Error{}
)

// NetworkBusy is the refusal while a "peering" or "route" operation locks a network.
func NetworkBusy(operation string) *Error {
	return &Error{Status: 400, Reason: "badRequest", Code: "INVALID_USAGE",
		Message: "There is a " + operation + " operation in progress on the local or peer network. Try again later."}
}

// Fault spoils calls of one method.
type Fault struct {
	// Method is a prefix of the methods to spoil, such as "routes.insert".
	Method string
	// After is how many calls pass first. Times is how many then fail; zero is all.
	After, Times int
	// Err is the reply, unless InOperation makes it the result of the operation.
	Err         *Error
	InOperation bool
	// LoseReply lets the call take effect, and breaks off its reply.
	LoseReply bool
	// Hang answers only when the caller has given up.
	Hang bool
}

// Inject adds a fault.
func (s *Server) Inject(f Fault) {
	defer s.lock()()
	s.faults = append(s.faults, &f)
}

// Heal removes all faults.
func (s *Server) Heal() {
	defer s.lock()()
	s.faults = nil
}

// admit records a call, and applies all that comes before its own logic.
func (s *Server) admit(req *request) *Error {
	defer s.lock()()
	s.calls = append(s.calls, Call{
		Method:    req.method(),
		Target:    req.target,
		RequestID: req.URL.Query().Get("requestId"),
		at:        time.Now(),
	})
	if s.needsToken && req.Header.Get("Authorization") != "Bearer "+accessToken {
		return &Error{Status: 401, Reason: "authError", Message: "Request had invalid authentication credentials."}
	}
	if failure := s.authorize(req); failure != nil {
		return failure
	}
	if s.overQuota(req.method()) {
		return ErrRateLimit
	}
	if req.fault = s.takeFault(req.method()); req.fault.Err != nil && !req.fault.InOperation {
		return req.fault.Err
	}
	if _, down := s.behavior.Unreachable[req.target.zone()]; down {
		return ErrBackend
	}
	if !s.hasProject(req.project) {
		return notFound(Link("projects/" + req.project))
	}
	return nil
}

func (s *Server) hasProject(project string) bool {
	for l := range s.resources {
		if l.project() == project {
			return true
		}
	}
	return project == Project
}

func (s *Server) overQuota(method string) bool {
	if s.behavior.CallsPerMinute == 0 {
		return false
	}
	used, minute := 0, time.Now().Truncate(time.Minute)
	for _, c := range slices.Backward(s.calls) {
		if c.at.Before(minute) {
			break
		}
		if c.Method == method {
			used++
		}
	}
	return used > s.behavior.CallsPerMinute
}

func (s *Server) takeFault(method string) Fault {
	for i, f := range s.faults {
		if !strings.HasPrefix(method, f.Method) {
			continue
		}
		if f.After > 0 {
			f.After--
			continue
		}
		if f.Times--; f.Times == 0 {
			s.faults = slices.Delete(s.faults, i, i+1)
		}
		return *f
	}
	return Fault{}
}

func (e *Error) write(w http.ResponseWriter) {
	if e.RetryAfter != "" {
		w.Header().Set("Retry-After", e.RetryAfter)
	}
	w.WriteHeader(e.Status)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{
		"code": e.Status, "message": e.Message,
		"errors": []map[string]string{{"domain": "global", "reason": e.Reason, "message": e.Message}},
	}})
}

func notFound(l Link) *Error {
	return &Error{
		Status:  404,
		Reason:  "notFound",
		Code:    "RESOURCE_NOT_FOUND",
		Message: fmt.Sprintf("The resource '%s' was not found", l),
	}
}

func invalid(format string, args ...any) *Error {
	return &Error{Status: 400, Reason: "invalid", Code: "INVALID_USAGE", Message: fmt.Sprintf(format, args...)}
}

func inUse(l, user Link) *Error {
	return &Error{Status: 400, Reason: "resourceInUseByAnotherResource", Code: "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
		Message: fmt.Sprintf("The resource '%s' is already being used by '%s'", l, user)}
}

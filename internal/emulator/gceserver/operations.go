package gceserver

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// maxWait is how long a wait for an operation lasts at most.
const maxWait = 2 * time.Minute

var requestIDSyntax = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?$`)

type operation struct {
	SelfLink   Link            `json:"selfLink"`
	Name       string          `json:"name"`
	Type       string          `json:"operationType"`
	TargetLink Link            `json:"targetLink"`
	RequestID  string          `json:"clientOperationId,omitempty"`
	Status     string          `json:"status"`
	EndTime    time.Time       `json:"endTime,omitzero"`
	HTTPStatus int             `json:"httpErrorStatusCode,omitempty"`
	Error      *operationError `json:"error,omitempty"`

	due    time.Time
	effect effect
}

type operationError struct {
	Errors []map[string]string `json:"errors"`
}

// effect is what an operation does at its end. Its failure comes inside a 200.
type effect func() *Error

// A write checks a request, and returns what the operation is about and does.
type write func(*request) (Link, effect, *Error)

func (s *Server) start(req *request, w write) (any, *Error) {
	id := req.URL.Query().Get("requestId")
	if !requestIDSyntax.MatchString(id) {
		return nil, invalid("Invalid value for field 'requestId': '%s'", id)
	}
	if i := slices.IndexFunc(s.operations, func(op *operation) bool { return id != "" && op.RequestID == id }); i >= 0 {
		return *s.operations[i], nil
	}
	target, do, failure := w(req)
	if failure != nil {
		return nil, failure
	}
	if req.fault.InOperation {
		do = func() *Error { return req.fault.Err }
	}
	begin := time.Now()
	for _, earlier := range s.pending {
		// The operations of one resource run one by one.
		if earlier.TargetLink == target && earlier.due.After(begin) {
			begin = earlier.due
		}
	}
	op := s.record(req.verb, target, id)
	op.due, op.effect = begin.Add(s.behavior.OperationTime), do
	s.pending = append(s.pending, op)
	return *op, nil
}

func (s *Server) record(verb string, target Link, requestID string) *operation {
	name := fmt.Sprintf("operation-%d", len(s.operations))
	op := &operation{
		SelfLink: Link("projects/" + target.project() + "/" + target.scope() + "/operations/" + name),
		Name:     name, Type: verb, TargetLink: target, RequestID: requestID, Status: "RUNNING",
	}
	s.operations = append(s.operations, op)
	return op
}

func (op *operation) finish(failure *Error) {
	op.Status, op.EndTime = "DONE", time.Now()
	if failure != nil {
		op.HTTPStatus = failure.Status
		op.Error = &operationError{Errors: []map[string]string{{"code": failure.Code, "message": failure.Message}}}
	}
}

func (s *Server) settle() {
	s.pending = slices.DeleteFunc(s.pending, func(op *operation) bool {
		if op.due.After(time.Now()) {
			return false
		}
		op.finish(op.effect())
		return true
	})
}

func (s *Server) busy(target Link) bool {
	return slices.ContainsFunc(s.pending, func(op *operation) bool { return op.TargetLink == target })
}

// await returns when the operation is due, or earlier if the wait is over.
func (s *Server) await(req *request) {
	var left time.Duration
	unlock := s.lock()
	if op, failure := s.getOperation(req); failure == nil {
		left = min(time.Until(op.due), maxWait)
	}
	unlock()
	timing.Sleep(req.Context(), left)
}

func (s *Server) getOperation(req *request) (operation, *Error) {
	for _, op := range slices.Backward(s.operations) {
		if op.SelfLink == req.target {
			return *op, nil
		}
	}
	return operation{}, notFound(req.target)
}

func (s *Server) listOperations(req *request, matches filter) []operation {
	var found []operation
	for _, op := range s.operations {
		url, _ := op.TargetLink.MarshalText()
		if op.SelfLink == req.target+Link("/"+op.Name) &&
			matches(map[string]string{"name": op.Name, "status": op.Status, "targetLink": string(url)}) {
			found = append(found, *op)
		}
	}
	return found
}

package gce

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/text"
)

const maxMessage = 500

// kindByCode is keyed by an HTTP error's reason or an operation's code, in lower
// case and without underscores.
var kindByCode = map[string]error{
	"ratelimitexceeded":                 cloudprovider.ErrThrottled,
	"userratelimitexceeded":             cloudprovider.ErrThrottled,
	"resourceoperationrateexceeded":     cloudprovider.ErrThrottled,
	"concurrentoperationsquotaexceeded": cloudprovider.ErrThrottled,
	"quotaexceeded":                     cloudprovider.ErrQuota,
	"limitexceeded":                     cloudprovider.ErrQuota,
	"notfound":                          cloudprovider.ErrNotFound,
	"resourcenotfound":                  cloudprovider.ErrNotFound,
	"alreadyexists":                     cloudprovider.ErrAlreadyExists,
	"resourcealreadyexists":             cloudprovider.ErrAlreadyExists,
	"resourceinusebyanotherresource":    cloudprovider.ErrInUse,
	"resourcenotready":                  cloudprovider.ErrConflict,
	"invalidusage":                      cloudprovider.ErrInvalid,
	"unsupportedoperation":              cloudprovider.ErrInvalid,
	"internalerror":                     nil,
}

// kindByStatus lacks 404 on purpose: one without the API's own reason may come
// from a proxy or a wrong endpoint, and says nothing about a resource.
var kindByStatus = map[int]error{
	http.StatusBadRequest:         cloudprovider.ErrInvalid,
	http.StatusUnauthorized:       cloudprovider.ErrDenied,
	http.StatusForbidden:          cloudprovider.ErrDenied,
	http.StatusConflict:           cloudprovider.ErrConflict,
	http.StatusPreconditionFailed: cloudprovider.ErrConflict,
	http.StatusTooManyRequests:    cloudprovider.ErrThrottled,
}

// networkBusy matches a refusal that passes, and whose code calls it invalid.
var networkBusy = regexp.MustCompile(`There is a \w+ operation in progress`)

// apiError is a failure that the API reported, in a reply or in an operation.
type apiError struct {
	status        int
	code, message string
	retryAfter    time.Duration
	cause         error
}

func (e *apiError) Error() string {
	code := cmp.Or(e.code, "HTTP "+strconv.Itoa(e.status))
	return fmt.Sprintf("%s (%s)", text.Cut(text.Line(e.message), maxMessage), text.Line(code))
}

func (e *apiError) Unwrap() error { return e.cause }

func (e *apiError) kind() error {
	if e.status == http.StatusBadRequest && networkBusy.MatchString(e.message) {
		return cloudprovider.ErrConflict
	}
	if kind, known := kindByCode[strings.ToLower(strings.ReplaceAll(e.code, "_", ""))]; known {
		return kind
	}
	if e.status == http.StatusBadRequest && strings.Contains(e.message, "already being used by") {
		return cloudprovider.ErrInUse
	}
	return kindByStatus[e.status]
}

func (e *apiError) withKind(permission string) error {
	switch kind := e.kind(); {
	case errors.Is(kind, cloudprovider.ErrThrottled):
		return cloudprovider.Throttled(e, e.retryAfter)
	case errors.Is(kind, cloudprovider.ErrDenied) && !strings.Contains(e.message, "Required '"):
		// The API's usual denial names the permission itself, which may be a second one.
		return cloudprovider.WithKind(
			fmt.Errorf("%w; the call needs valid credentials with the permission %s", e, permission), kind)
	default:
		return cloudprovider.WithKind(e, kind)
	}
}

// isFilterQuota reports whether the project has spent its minute's quota for
// filtered listings, which leaves other reads working.
func isFilterQuota(err error) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && errors.Is(err, cloudprovider.ErrThrottled) &&
		strings.Contains(strings.ToLower(strings.ReplaceAll(e.message, "_", " ")), "filtered list cost overhead")
}

// classify gives an error of the SDK its kind. permission is what the call needs.
func classify(err error, permission string) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response != nil {
		if status := refusal.Response.StatusCode; status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return cloudprovider.WithKind(fmt.Errorf("the credentials were refused: %w; renew them", err),
				cloudprovider.ErrDenied)
		}
	}
	reply, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return err
	}
	e := &apiError{status: reply.Code, message: cmp.Or(reply.Message, http.StatusText(reply.Code)), cause: err}
	if len(reply.Errors) > 0 {
		e.code = reply.Errors[0].Reason
	}
	if seconds, err := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16); err == nil {
		e.retryAfter = time.Duration(seconds) * time.Second
	}
	return e.withKind(permission)
}

// classifyListing is classify for a call whose "not found" is about the project,
// and must not be taken for an answer about a resource.
func classifyListing(err error, permission string) error {
	err = classify(err, permission)
	if errors.Is(err, cloudprovider.ErrNotFound) {
		return invalidf("%s; check the project", err.Error())
	}
	return err
}

// operationError returns the failure of an operation that is done, or nil.
func operationError(op *compute.Operation, permission string) error {
	if op.Error == nil && op.HttpErrorStatusCode < http.StatusBadRequest {
		return nil
	}
	e := &apiError{status: int(op.HttpErrorStatusCode), message: cmp.Or(op.HttpErrorMessage, "the operation failed")}
	if op.Error != nil && len(op.Error.Errors) > 0 {
		e.code, e.message = op.Error.Errors[0].Code, cmp.Or(op.Error.Errors[0].Message, e.message)
	}
	return e.withKind(permission)
}

func invalidf(format string, args ...any) error {
	return cloudprovider.WithKind(fmt.Errorf(format, args...), cloudprovider.ErrInvalid)
}

func notFoundf(format string, args ...any) error {
	return cloudprovider.WithKind(fmt.Errorf(format, args...), cloudprovider.ErrNotFound)
}

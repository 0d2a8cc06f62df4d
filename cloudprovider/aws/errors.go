package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// kindOfCode holds the codes that the patterns in refusal.kind would miss or
// get wrong.
var kindOfCode = map[string]error{
	"DependencyThrottle": cloudprovider.ErrThrottled,

	"AccessDenied":          cloudprovider.ErrDenied,
	"AccessDeniedException": cloudprovider.ErrDenied,
	"AuthFailure":           cloudprovider.ErrDenied,
	"Blocked":               cloudprovider.ErrDenied,
	"ExpiredToken":          cloudprovider.ErrDenied,
	"InvalidClientTokenId":  cloudprovider.ErrDenied,
	"OperationNotPermitted": cloudprovider.ErrDenied,
	"OptInRequired":         cloudprovider.ErrDenied,
	"RequestExpired":        cloudprovider.ErrDenied,
	"SignatureDoesNotMatch": cloudprovider.ErrDenied,
	"UnauthorizedOperation": cloudprovider.ErrDenied,

	"DependencyViolation": cloudprovider.ErrInUse,

	"IncorrectInstanceState":    cloudprovider.ErrConflict,
	"IncorrectState":            cloudprovider.ErrConflict,
	"InvalidState":              cloudprovider.ErrConflict,
	"ResourceContention":        cloudprovider.ErrConflict,
	"ScalingActivityInProgress": cloudprovider.ErrConflict,

	"Gateway.NotAttached": cloudprovider.ErrNotFound,

	"CannotDelete":         cloudprovider.ErrInvalid,
	"FilterLimitExceeded":  cloudprovider.ErrInvalid,
	"MissingParameter":     cloudprovider.ErrInvalid,
	"UnknownParameter":     cloudprovider.ErrInvalid,
	"UnsupportedOperation": cloudprovider.ErrInvalid,
	"ValidationError":      cloudprovider.ErrInvalid,

	// A listing whose token has expired can be started again.
	"InvalidNextToken":       nil,
	"InvalidPaginationToken": nil,
}

// kindByMessage holds the refusals that only their words tell apart.
var kindByMessage = []struct {
	operation, code, words string
	kind                   error
}{
	{"AttachVolume", "InvalidParameterValue", "already in use", cloudprovider.ErrAlreadyExists},
	{"DetachVolume", "IncorrectState", "'available'", cloudprovider.ErrNotFound},
	{"DetachVolume", "IncorrectState", "root volume", cloudprovider.ErrInvalid},
	{"DeleteNetworkInterface", "InvalidParameterValue", "in use", cloudprovider.ErrInUse},
	{"DeleteAutoScalingGroup", "ValidationError", "not found", cloudprovider.ErrNotFound},
}

// refusal is an error that a service sent. It reads the same each time, without
// the request's ID, so that Events about it merge.
type refusal struct {
	service, operation, code, message string
	// ofCredentials means that the call never left, because fetching the
	// credentials for it was refused.
	ofCredentials bool
	cause         error
}

func (r *refusal) Unwrap() error { return r.cause }

func (r *refusal) Error() string {
	message, _, _ := strings.Cut(r.message, " Encoded authorization failure message")
	text := r.code + ": " + message
	switch r.code {
	case "UnauthorizedOperation", "AccessDenied", "AccessDeniedException":
		prefix := strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(r.service, " ", "")), "v2")
		if prefix == "resourcegroupstaggingapi" {
			prefix = "tag"
		}
		return fmt.Sprintf("%s; allow %s:%s in the IAM policy", text, prefix, r.operation)
	case "AuthFailure", "ExpiredToken", "InvalidClientTokenId", "SignatureDoesNotMatch":
		return text + "; check the credentials, the region and the clock"
	case "RequestExpired":
		return text + "; renew the credentials, which have expired, or correct the clock"
	case "RouteLimitExceeded":
		return text + `; raise the VPC quota "Routes per route table", or remove unused routes`
	}
	return text
}

func (r *refusal) kind() error {
	if _, ok := retry.DefaultThrottleErrorCodes[r.code]; ok {
		return cloudprovider.ErrThrottled
	}
	if r.ofCredentials {
		// Any other kind would be taken as an answer about what the call named.
		return cloudprovider.ErrDenied
	}
	for _, rule := range kindByMessage {
		if rule.operation == r.operation && rule.code == r.code && strings.Contains(r.message, rule.words) {
			return rule.kind
		}
	}
	if kind, ok := kindOfCode[r.code]; ok {
		return kind
	}
	switch {
	case strings.Contains(r.code, "NotFound"):
		return cloudprovider.ErrNotFound
	case strings.HasSuffix(r.code, "AlreadyExists"):
		return cloudprovider.ErrAlreadyExists
	case strings.HasSuffix(r.code, "InUse"):
		return cloudprovider.ErrInUse
	case strings.HasSuffix(r.code, "LimitExceeded"):
		return cloudprovider.ErrQuota
	case strings.HasPrefix(r.code, "Invalid"):
		return cloudprovider.ErrInvalid
	}
	return nil
}

// classifyErrors gives every error of a client its kind.
func classifyErrors(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ccmkitClassify",
		func(
			ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
		) (middleware.InitializeOutput, middleware.Metadata, error) {
			out, meta, err := next.HandleInitialize(ctx, in)
			return out, meta, classify(err, middleware.GetServiceID(ctx), middleware.GetOperationName(ctx))
		}), middleware.Before)
}

func classify(err error, service, operation string) error {
	reply, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || reply.Response == nil || reply.Response.Response == nil {
		return err
	}
	var kind error
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		r := &refusal{service: service, operation: operation, code: api.ErrorCode(), message: api.ErrorMessage(), cause: err}
		if inner, ok := errors.AsType[*smithy.OperationError](err); ok {
			r.service, r.operation, r.ofCredentials = inner.ServiceID, inner.OperationName, true
		}
		err, kind = r, r.kind()
	}
	switch status := reply.HTTPStatusCode(); {
	case errors.Is(kind, cloudprovider.ErrThrottled), status == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseUint(reply.Response.Header.Get("Retry-After"), 10, 16)
		return cloudprovider.Throttled(err, time.Duration(seconds)*time.Second)
	case status >= http.StatusInternalServerError:
		// Whatever the code, the write may have happened.
		return err
	}
	return cloudprovider.WithKind(err, kind)
}

// refusedWith returns the service's message, if err has one of the codes.
func refusedWith(err error, codes ...string) (message string, ok bool) {
	r, ok := errors.AsType[*refusal](err)
	for _, code := range codes {
		if ok && r.code == code && !r.ofCredentials {
			return r.message, true
		}
	}
	return "", false
}

// errorOfKind is fmt.Errorf for a fault that we find ourselves.
func errorOfKind(kind error, format string, args ...any) error {
	return cloudprovider.WithKind(fmt.Errorf(format, args...), kind)
}

// ignoreNotFound is for a step whose object may be gone already.
func ignoreNotFound(err error) error {
	if errors.Is(err, cloudprovider.ErrNotFound) {
		return nil
	}
	return err
}

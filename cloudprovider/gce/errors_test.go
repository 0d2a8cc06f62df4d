package gce_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/googleapi"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

// failedAttach returns the error of a write that the cloud fails, with no retry.
func (c *cloud) failedAttach(failure *gceserver.Error, inOperation bool) error {
	c.Inject(gceserver.Fault{Method: "instances.attachDisk", Err: failure, InOperation: inOperation})
	err := c.attach(c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a"), false)
	wantSame(c.t, "requests", len(c.Calls("instances.attachDisk")), 1)
	return err
}

func TestEachErrorHasItsKindInBothOfItsForms(t *testing.T) {
	for _, tc := range []struct {
		status       int
		reason, code string
		kind         error
	}{
		{403, "rateLimitExceeded", "RATE_LIMIT_EXCEEDED", cloudprovider.ErrThrottled},
		{403, "userRateLimitExceeded", "RESOURCE_OPERATION_RATE_EXCEEDED", cloudprovider.ErrThrottled},
		{403, "rateLimitExceeded", "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED", cloudprovider.ErrThrottled},
		{429, "", "", cloudprovider.ErrThrottled},
		{403, "quotaExceeded", "QUOTA_EXCEEDED", cloudprovider.ErrQuota},
		{400, "limitExceeded", "LIMIT_EXCEEDED", cloudprovider.ErrQuota},
		{403, "forbidden", "FORBIDDEN", cloudprovider.ErrDenied},
		{401, "authError", "", cloudprovider.ErrDenied},
		{404, "notFound", "RESOURCE_NOT_FOUND", cloudprovider.ErrNotFound},
		{409, "alreadyExists", "RESOURCE_ALREADY_EXISTS", cloudprovider.ErrAlreadyExists},
		{400, "resourceInUseByAnotherResource", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", cloudprovider.ErrInUse},
		{400, "resourceNotReady", "RESOURCE_NOT_READY", cloudprovider.ErrConflict},
		{412, "conditionNotMet", "CONDITION_NOT_MET", cloudprovider.ErrConflict},
		{400, "invalid", "INVALID_USAGE", cloudprovider.ErrInvalid},
		{400, "badRequest", "UNSUPPORTED_OPERATION", cloudprovider.ErrInvalid},
		{400, "internalError", "INTERNAL_ERROR", nil},
		{503, "backendError", "NEW_CODE", nil},
		{404, "", "", nil},
	} {
		for _, inOperation := range []bool{false, true} {
			row(t, fmt.Sprint(tc.status, tc.reason, inOperation), func(t *testing.T, c *cloud) {
				failure := &gceserver.Error{Status: tc.status, Reason: tc.reason, Code: tc.code, Message: "the cloud's words"}
				wantError(t, c.failedAttach(failure, inOperation), tc.kind, "the cloud's words")
			})
		}
	}
}

func TestADiskInUseIsKnownByItsMessageToo(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		err := c.failedAttach(&gceserver.Error{Status: 400, Reason: "invalid", Message: "The disk is already being used by 'b'"}, false)
		wantError(t, err, cloudprovider.ErrInUse, "used by 'b'")
	})
}

func TestThrottlingKeepsItsPauseAndTheSDKsError(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		err := c.failedAttach(&gceserver.Error{Status: 429, RetryAfter: "7"}, false)
		wantSame(t, "pause", cloudprovider.RetryAfter(err), 7*time.Second)
		if _, ok := errors.AsType[*googleapi.Error](err); !ok {
			t.Errorf("%v does not wrap the SDK's error", err)
		}
	})
}

func TestADenialNamesThePermissionThatIsMissing(t *testing.T) {
	row(t, "the cloud names none", func(t *testing.T, c *cloud) {
		err := c.failedAttach(&gceserver.Error{Status: 403, Reason: "insufficientPermissions", Message: "Insufficient Permission"}, false)
		wantError(t, err, cloudprovider.ErrDenied, "compute.instances.attachDisk")
	})
	row(t, "the cloud names a second one", func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{Granted: []string{"compute.instances.list", "compute.routes.create"}})
		_, err := c.createRoute(c.launch("a"), podCIDR)
		wantError(t, err, cloudprovider.ErrDenied, "compute.networks.updatePolicy")
		wantSame(t, "blames one that is granted", strings.Contains(err.Error(), "compute.routes.create"), false)
	})
}

func TestTheCloudsMessageIsOneShortLine(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		err := c.failedAttach(&gceserver.Error{Status: 500, Message: "\x1b[2J" + strings.Repeat("line\n", 1000)}, false)
		if text := err.Error(); len(text) > 1000 || strings.ContainsAny(text, "\x1b\n") {
			t.Errorf("the error is %q, want one short line", text)
		}
	})
}

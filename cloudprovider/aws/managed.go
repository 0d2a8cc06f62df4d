package aws

import (
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
)

const includeManaged = "IncludeManagedResources"

// tolerateOlderAPI leaves IncludeManagedResources out for an endpoint that has
// rejected it. Such an endpoint hides nothing, so its answers stay complete.
func tolerateOlderAPI() apiOption {
	rejected := newMemo[string, struct{}](forADay)
	return func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ccmkitOlderAPI",
			func(
				ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
			) (middleware.InitializeOutput, middleware.Metadata, error) {
				older, differs := withoutManaged(in)
				if !differs {
					return next.HandleInitialize(ctx, in)
				}
				if operation := middleware.GetOperationName(ctx); !rejected.has(operation) {
					out, meta, err := next.HandleInitialize(ctx, in)
					api, refused := errors.AsType[smithy.APIError](err)
					if !refused ||
						api.ErrorCode() != "UnknownParameter" && !strings.Contains(api.ErrorMessage(), includeManaged) {
						return out, meta, err
					}
					rejected.put(operation, struct{}{})
				}
				return next.HandleInitialize(ctx, older)
			}), middleware.After)
	}
}

// withoutManaged returns a copy of a request that can have the parameter.
func withoutManaged(in middleware.InitializeInput) (middleware.InitializeInput, bool) {
	switch params := in.Parameters.(type) {
	case *ec2.DescribeInstancesInput:
		older := *params
		older.IncludeManagedResources = nil
		return middleware.InitializeInput{Parameters: &older}, true
	case *ec2.DescribeVolumesInput:
		older := *params
		older.IncludeManagedResources = nil
		return middleware.InitializeInput{Parameters: &older}, true
	case *ec2.DescribeNetworkInterfacesInput:
		older := *params
		older.IncludeManagedResources = nil
		return middleware.InitializeInput{Parameters: &older}, true
	}
	return in, false
}

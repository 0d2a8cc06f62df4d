package aws

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// maxProtectionReads is how many resources are asked about at once.
const maxProtectionReads = 8

// readProtection asks about each instance and balancer that may go, since no
// listing shows theirs. One that the role may not ask about counts as protected.
func (c *clients) readProtection(ctx context.Context, all []cloudprovider.Resource, known map[ref]bool) error {
	readers := map[cloudprovider.ResourceType]func(context.Context, string) (string, error){
		typeInstance: c.instanceProtection, typeLB: c.balancerProtection,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxProtectionReads)
	for i := range all {
		r := &all[i]
		read := readers[r.Type]
		if read == nil || r.Done || known[r.ResourceRef] || !mayGo(r.Ownership) {
			continue
		}
		group.Go(func() (err error) {
			defer call.Progress(ctx)
			switch r.Protection, err = read(ctx, r.ID); {
			case err == nil, errors.Is(err, cloudprovider.ErrNotFound), isUnsupported(err):
			case errors.Is(err, cloudprovider.ErrDenied):
				r.Protection = "it may be protected, and asking failed: " + err.Error()
			default:
				return fmt.Errorf("read the protection of %v: %w", r.ResourceRef, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *clients) instanceProtection(ctx context.Context, id string) (string, error) {
	out, err := c.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
		InstanceId: &id, Attribute: types.InstanceAttributeNameDisableApiTermination,
	})
	if err != nil || out.DisableApiTermination == nil || !aws.ToBool(out.DisableApiTermination.Value) {
		return "", err
	}
	return "it has termination protection; turn off its disableApiTermination", nil
}

func (c *clients) balancerProtection(ctx context.Context, arn string) (string, error) {
	out, err := c.elbv2.DescribeLoadBalancerAttributes(ctx, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &arn})
	if err != nil {
		return "", err
	}
	for _, attribute := range out.Attributes {
		if aws.ToString(attribute.Key) == "deletion_protection.enabled" && aws.ToString(attribute.Value) == "true" {
			return "it has deletion protection; turn off its deletion_protection.enabled", nil
		}
	}
	return "", nil
}

// isUnsupported reports whether the endpoint lacks the call, as one that is only
// compatible with EC2 may.
func isUnsupported(err error) bool {
	_, refused := refusedWith(err, "InvalidAction", "UnsupportedOperation", "NotImplemented")
	return refused
}

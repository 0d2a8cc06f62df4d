package aws

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/semaphore"
)

// hardware is what matters here of an instance type.
type hardware struct {
	instanceStore bool
	ebsCards      int32
}

// instanceTypes describes each type once a day.
type instanceTypes struct {
	ec2   *ec2.Client
	known memo[types.InstanceType, hardware]
	// turn makes callers that come together wait for one request.
	turn *semaphore.Weighted
}

func newInstanceTypes(client *ec2.Client) *instanceTypes {
	return &instanceTypes{ec2: client, known: newMemo[types.InstanceType, hardware](forADay), turn: semaphore.NewWeighted(1)}
}

func (t *instanceTypes) describe(ctx context.Context, name types.InstanceType) (hardware, error) {
	if h, ok := t.known.get(name); ok {
		return h, nil
	}
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return hardware{}, err
	}
	defer t.turn.Release(1)
	if h, ok := t.known.get(name); ok {
		return h, nil
	}
	out, err := t.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{name}})
	if err != nil {
		return hardware{}, err
	}
	if len(out.InstanceTypes) != 1 {
		return hardware{}, fmt.Errorf("EC2 does not describe the instance type %q", name)
	}
	info := out.InstanceTypes[0]
	h := hardware{instanceStore: aws.ToBool(info.InstanceStorageSupported)}
	if info.EbsInfo != nil {
		h.ebsCards = aws.ToInt32(info.EbsInfo.MaximumEbsCards)
	}
	t.known.put(name, h)
	return h, nil
}

package aws

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// replacers are the tags of what may terminate an instance that has stopped.
var replacers = []struct{ tag, name string }{
	{"aws:autoscaling:groupName", "its Auto Scaling group"},
	{"karpenter.sh/nodepool", "Karpenter"},
	{"karpenter.sh/provisioner-name", "Karpenter"},
	{"aws:ec2:fleet-id", "its EC2 Fleet"},
	{"aws:ec2spot:fleet-request-id", "its Spot Fleet"},
}

type power struct {
	ec2       *ec2.Client
	instances *instances
	types     *instanceTypes
}

func (p *power) instanceID(req cloudprovider.StopInstanceRequest) (string, error) {
	// Without the Node's name, only the provider ID can find an instance.
	key, _ := p.instances.keyOf(cloudprovider.RouteTarget{ProviderID: req.Node.Spec.ProviderID})
	if key.id == "" {
		return "", errorOfKind(cloudprovider.ErrInvalid, "provider ID %q names no EC2 instance in %s",
			req.Node.Spec.ProviderID, p.instances.region)
	}
	return key.id, nil
}

// CheckStop implements [cloudprovider.Power].
func (p *power) CheckStop(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	id, err := p.instanceID(req)
	if err != nil {
		return err
	}
	node := cloudprovider.TargetOf(req.Node)
	found, err := p.instances.locate(ctx, "", []cloudprovider.RouteTarget{node})
	if err != nil {
		return err
	}
	switch status := found[0].status(); {
	case status.Err != nil:
		return status.Err
	case status.State == cloudprovider.InstanceGone:
		return p.instances.missing(node, status)
	}
	for _, check := range []func(context.Context, *types.Instance) error{
		p.checkCluster, checkOwner, p.checkLifecycle, p.checkStorage, p.checkProtection,
	} {
		if err := check(ctx, found[0].instance); err != nil {
			return fmt.Errorf("instance %s: %w", id, err)
		}
	}
	return nil
}

func (p *power) checkCluster(ctx context.Context, instance *types.Instance) error {
	cluster, err := p.instances.cluster.resolve(ctx, "")
	switch vpcID := p.instances.vpcID; {
	case err != nil:
		return err
	case cluster == "":
		return errorOfKind(cloudprovider.ErrInvalid,
			"the cluster's ID is unknown; set KubernetesClusterID in the cloud config, or --cluster-name")
	case !ec2Tags(instance.Tags).name(cluster):
		return errorOfKind(cloudprovider.ErrInvalid,
			"it lacks the tag %s%s; add the tag, or correct KubernetesClusterID", clusterTagPrefix, cluster)
	case vpcID != "" && aws.ToString(instance.VpcId) != vpcID:
		return errorOfKind(cloudprovider.ErrInvalid, "it is not in the cluster's VPC, %s", vpcID)
	}
	return nil
}

func checkOwner(_ context.Context, instance *types.Instance) error {
	t := ec2Tags(instance.Tags)
	for _, replacer := range replacers {
		if _, ok := t[replacer.tag]; ok {
			return errorOfKind(cloudprovider.ErrInvalid, "%s would replace it once it has stopped", replacer.name)
		}
	}
	if instance.Operator != nil && aws.ToBool(instance.Operator.Managed) {
		return errorOfKind(cloudprovider.ErrInvalid, "an AWS service manages it, and would replace it")
	}
	return nil
}

// checkLifecycle allows On-Demand instances, and the Spot Instances that EC2 can stop.
func (p *power) checkLifecycle(ctx context.Context, instance *types.Instance) error {
	switch lifecycle := instance.InstanceLifecycle; {
	case lifecycle == "":
		return nil
	case lifecycle != types.InstanceLifecycleTypeSpot:
		return errorOfKind(cloudprovider.ErrInvalid, "its lifecycle is %q, so it may never start again", lifecycle)
	case aws.ToString(instance.SpotInstanceRequestId) != "":
		out, err := p.ec2.DescribeSpotInstanceRequests(ctx, &ec2.DescribeSpotInstanceRequestsInput{
			SpotInstanceRequestIds: []string{*instance.SpotInstanceRequestId},
		})
		if ignoreNotFound(err) != nil || err == nil && slices.ContainsFunc(out.SpotInstanceRequests, allowsStop) {
			return err
		}
	}
	return errorOfKind(cloudprovider.ErrInvalid,
		"it is a Spot Instance whose request is one-time, cancelled or in a group, so it can only be terminated")
}

func allowsStop(request types.SpotInstanceRequest) bool {
	return request.Type == types.SpotInstanceTypePersistent &&
		(request.State == types.SpotInstanceStateActive || request.State == types.SpotInstanceStateDisabled) &&
		aws.ToString(request.LaunchGroup) == "" && aws.ToString(request.AvailabilityZoneGroup) == ""
}

// checkStorage goes by the type, since an instance does not list its instance store.
func (p *power) checkStorage(ctx context.Context, instance *types.Instance) error {
	h, err := p.types.describe(ctx, instance.InstanceType)
	if err == nil && (h.instanceStore || instance.RootDeviceType == types.DeviceTypeInstanceStore) {
		return errorOfKind(cloudprovider.ErrInvalid, "a stop would wipe its instance store (type %s)", instance.InstanceType)
	}
	return err
}

func (p *power) checkProtection(ctx context.Context, instance *types.Instance) error {
	out, err := p.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
		InstanceId: instance.InstanceId, Attribute: types.InstanceAttributeNameDisableApiStop,
	})
	if err == nil && out.DisableApiStop != nil && aws.ToBool(out.DisableApiStop.Value) {
		return errorOfKind(cloudprovider.ErrInvalid, "it has stop protection")
	}
	return err
}

// StopInstance implements [cloudprovider.Power]. Force alone would first wait for
// a clean shutdown, which a machine that hangs never makes.
func (p *power) StopInstance(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	id, err := p.instanceID(req)
	if err != nil {
		return err
	}
	_, err = p.ec2.StopInstances(ctx, &ec2.StopInstancesInput{
		InstanceIds:    []string{id},
		Force:          aws.Bool(true),
		SkipOsShutdown: aws.Bool(true),
	})
	return err
}

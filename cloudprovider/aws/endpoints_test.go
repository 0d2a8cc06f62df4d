package aws_test

import (
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func TestAnOverriddenEndpointOutranksFIPSAndDualStack(t *testing.T) {
	for _, settings := range []config.LoadOptions{
		{UseFIPSEndpoint: sdk.FIPSEndpointStateEnabled}, {UseDualStackEndpoint: sdk.DualStackEndpointStateEnabled},
	} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			a.config.ConfigSources = append(a.config.ConfigSources, settings)
			a.restart(aws.Options{RoleARN: role, Endpoints: []aws.Endpoint{{Service: "ec2", URL: a.URL}, {Service: "sts", URL: a.URL}}})
			noError(t, a.status(nodeOf(a.launchNode())).Err)
		})
	}
}

func TestARoleSessionIsRenewedBeforeItExpires(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.restart(aws.Options{RoleARN: role})
		node := nodeOf(a.launchNode())
		a.status(node)
		time.Sleep(14 * time.Minute)
		a.status(node)
		same(t, "sessions of 15 minutes", len(a.Calls("sts:AssumeRole")), 2)

		a.Inject(awsserver.Fault{Code: "RequestExpired"})
		wantError(t, a.status(node).Err, cloudprovider.ErrDenied, "credentials")
	})
}

func TestAnEndpointThatLacksARecentParameterWorks(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.Inject(awsserver.Fault{
			When: func(c awsserver.Call) bool { return c.Params.Has("IncludeManagedResources") },
			Code: "UnknownParameter", Message: "The parameter IncludeManagedResources is not recognized",
		})
		node := nodeOf(a.launchNode())
		for range 3 {
			noError(t, a.status(node).Err)
		}
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 4})
		a.useVolumes()
		a.inventory()
	})
}

func TestAZoneIsNoRegion(t *testing.T) {
	for _, opts := range []aws.Options{{Region: "us-east-1a"}, {Config: &sdk.Config{Region: "us-east-1-bos-1a"}}} {
		_, err := aws.New(t.Context(), opts)
		wantError(t, err, nil, "region", "us-east-1")
	}
}

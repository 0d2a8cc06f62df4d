package awsserver_test

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

// codeOf posts a request to EC2, and returns the code of its error, if any.
func codeOf(t *testing.T, s *awsserver.Server, form string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL, strings.NewReader("Version=2016-11-15&Action="+form))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+awsserver.Region+"/ec2/aws4_request")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close() //nolint:errcheck // It is only read.
	var body struct {
		Code string `xml:"Errors>Error>Code"`
	}
	if err := xml.NewDecoder(reply.Body).Decode(&body); err != nil {
		t.Fatal(err)
	}
	return body.Code
}

// A provider that works never meets these refusals, so its tests cannot show
// that they are there.
func TestWhatEC2RefusesIsRefused(t *testing.T) {
	s := awsserver.Start(awsserver.Options{Delay: time.Hour})
	defer s.Close()
	options := s.AddDHCPOptions(nil)
	vpc := s.AddVPC(awsserver.VPC{DHCPOptionsID: options})
	subnet, gateway := s.AddSubnet(awsserver.Subnet{VPCID: vpc.ID}), s.AddInternetGateway(vpc.ID, nil)
	table := s.AddRouteTable(awsserver.RouteTable{VPCID: vpc.ID, Subnets: []string{subnet}})
	named := s.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc.ID})
	used := s.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc.ID, Rules: []awsserver.Rule{{GroupID: named}}})
	instance := s.AddInstance(awsserver.Instance{SubnetID: subnet, SecurityGroups: []string{used}})
	address := s.AddAddress(instance.InterfaceID, nil)
	tooMany := "DescribeInstances&Filter.1.Name=instance-id"
	for i := range 201 {
		tooMany += fmt.Sprintf("&Filter.1.Value.%d=i-%d", i+1, i)
	}

	for _, step := range []struct{ form, want string }{
		{tooMany, "FilterLimitExceeded"},
		{"DescribeInstances&InstanceId.1=" + instance.ID + "&InstanceId.2=i-0dead", "InvalidInstanceID.NotFound"},
		{"DescribeInstances&MaxResults=5&InstanceId.1=" + instance.ID, "InvalidParameterCombination"},
		{"DescribeRouteTables&MaxResults=101", "InvalidParameterValue"},
		{"DescribeVpcs&Filter.1.Name=colour", "InvalidParameterValue"},
		{"TerminateInstances&InstanceId.1=" + instance.ID, ""},
		{"DeleteVolume&VolumeId=" + instance.RootVolumeID, "VolumeInUse"},
		{"DeleteNetworkInterface&NetworkInterfaceId=" + instance.InterfaceID, "InvalidParameterValue"},
		{"ReleaseAddress&AllocationId=" + address, "InvalidIPAddress.InUse"},
		{"DetachInternetGateway&VpcId=" + vpc.ID + "&InternetGatewayId=" + gateway, "DependencyViolation"},
		{"DeleteInternetGateway&InternetGatewayId=" + gateway, "DependencyViolation"},
		{"DeleteSecurityGroup&GroupId=" + used, "DependencyViolation"},
		{"DeleteSecurityGroup&GroupId=" + named, "DependencyViolation"},
		{"DeleteSecurityGroup&GroupId=" + vpc.DefaultGroupID, "CannotDelete"},
		{"DeleteRouteTable&RouteTableId=" + table, "DependencyViolation"},
		{"DeleteRouteTable&RouteTableId=" + vpc.MainTableID, "DependencyViolation"},
		{"DeleteSubnet&SubnetId=" + subnet, "DependencyViolation"},
		{"DeleteVpc&VpcId=" + vpc.ID, "DependencyViolation"},
		{"DeleteDhcpOptions&DhcpOptionsId=" + options, "DependencyViolation"},
	} {
		if got := codeOf(t, s, step.form); got != step.want {
			t.Errorf("%.80s gave %q, want %q", step.form, got, step.want)
		}
	}
	s.Settle()
	if got := codeOf(t, s, "DeleteSubnet&SubnetId="+subnet); got != "" {
		t.Errorf("deleting the subnet once its instance has ended gave %q", got)
	}
}

func TestAnEstateNoticesWhatIsLeftAndWhatIsLost(t *testing.T) {
	s := awsserver.Start(awsserver.Options{})
	defer s.Close()
	estate := s.SeedEstate()
	s.Remove(estate.SharedTable)
	s.Remove(estate.DataVolume)
	got := fmt.Sprint(estate.Check(estate.DataVolume))
	for _, want := range []string{estate.SharedTable + " was", estate.DataVolume + " is gone", estate.VPC.ID + " is left"} {
		if !strings.Contains(got, want) {
			t.Errorf("Check does not say %q", want)
		}
	}
}

// What `azd up` reads: the azd environment's name picks dev, test or prod.
using 'main.bicep'

param environmentName = readEnvironmentVariable('AZURE_ENV_NAME', 'dev')
param profile = loadJsonContent('environments.json')[environmentName]

param location = readEnvironmentVariable('AZURE_LOCATION', 'eastus2')
param audience = readEnvironmentVariable('GATEWAY_AUDIENCE', '')
param appClientId = readEnvironmentVariable('GATEWAY_CLIENT_ID', '')
param oauthRedirectUri = readEnvironmentVariable('GATEWAY_OAUTH_REDIRECT_URI', '')
param secretKey = readEnvironmentVariable('GATEWAY_SECRET_KEY', '')
param allowedHosts = readEnvironmentVariable('MCP_ALLOWED_HOSTS', '')
param existingCosmosAccountId = readEnvironmentVariable('COSMOS_ACCOUNT_ID', '')
param registryReadOnly = bool(readEnvironmentVariable('MCP_REGISTRY_READ_ONLY', 'false'))
param useVirtualNetwork = bool(readEnvironmentVariable('USE_VIRTUAL_NETWORK', 'false'))
param cosmosDatabase = readEnvironmentVariable('COSMOS_DATABASE', 'salescoach')
param cosmosContainer = readEnvironmentVariable('COSMOS_CONTAINER', 'mcpservers')
param alertEmail = readEnvironmentVariable('ALERT_EMAIL', '')
param moreSettings = loadJsonContent('settings.json')[environmentName]
